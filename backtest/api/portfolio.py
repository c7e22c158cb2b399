"""Several strategies on one account: their settings, joined into one job and split again."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from backtest.api.job import Job, Member, MemberData
from backtest.data.sources import Data, Dataset, expand_symbols
from backtest.engine.strategy import Strategy, params_of
from backtest.errors import InputError, suggest
from backtest.settings import for_symbol, parse

_OF_THE_ACCOUNT = ("account", "costs", "rules", "fills", "check", "trust_data")
_AGREED = ("train", "test", "walk_forward", "device")
_BY_SYMBOL = ("path", "timezone", "stamp", "side")
_SIMULATED = ("stand_in", "synth")


class Portfolio(Strategy):
    """Its job's `strategies` say on which bars each member decides."""

    def __init__(self, members: Mapping[str, Strategy]) -> None:
        self.members = dict(members)

    def __repr__(self) -> str:
        return repr(list(self.members.values()))


class Named(NamedTuple):
    name: str
    strategy: Strategy
    job: Job


def entries_of(values: Mapping[str, Any]) -> Sequence[Any]:
    entries = values["strategies"]
    if not isinstance(entries, list | tuple) or not entries:
        raise InputError("strategies: should list the members, such as [cross.yaml, breakout.yaml].")
    if values.get("params"):
        raise InputError("params: a portfolio has none. Give them to its members.")
    return entries


def join(members: Sequence[Named], values: Mapping[str, Any]) -> tuple[Portfolio, Job]:
    """What the portfolio's own `values` leave out about periods and bars, its members may say."""
    members = _named_apart(members)
    title = " + ".join(member.name for member in members)
    if values.get("strategy", title) != title:
        raise InputError("Give `strategy` or `strategies`, not both.")
    own = parse(Job, {**values, "strategy": title, "strategies": []})
    for name, _, job in members:
        for key in _OF_THE_ACCOUNT:
            if key in job.model_fields_set and getattr(job, key) != getattr(own, key):
                raise InputError(
                    f"strategies: {name} has its own `{key}`, and the members of a portfolio share one account "
                    f"and its checks. Move `{key}` to the portfolio."
                )
    jobs = {member.name: member.job for member in members}
    listed = [_listed(member, own) for member in members]
    update = {
        **{key: _agreed(key, _stated(jobs, key)) for key in _AGREED if _left_to(own, jobs, key)},
        "instruments": _merged("instruments", {name: job.instruments for name, job in jobs.items()})
        | own.instruments,
        "data": _all_data(own.data, {name: job.data for name, job in jobs.items()}, listed),
        "strategies": listed,
        "warm_up": own.warm_up or _longest_warm_up(jobs),
    }
    return Portfolio({member.name: member.strategy for member in members}), own.model_copy(update=update)


def split(job: Job, dataset: Dataset) -> dict[str, tuple[Job, Dataset]]:
    """Each member's job and bars, as if it ran alone."""
    own = {}
    for member in job.strategies:
        traded = (not dataset.stands_in_for and member.data.symbols) or dataset.traded
        if missing := [symbol for symbol in traded if symbol not in dataset.bars]:
            raise InputError(
                f"{member.name}: there are no bars for {missing[0]}. {suggest(missing[0], dataset.bars)}"
            )
        data = job.data.model_copy(update={"symbols": traded, "timeframe": member.data.timeframe})
        settings = {key: value for key, value in member if key in Job.model_fields}
        settings |= {"data": data, "strategies": []}
        own[member.name] = job.model_copy(update=settings), replace(dataset, traded=traded)
    return own


@contextmanager
def naming(member: str) -> Iterator[None]:
    """Says which member a message is about."""
    try:
        yield
    except InputError as error:
        error.args = (f"{member}: {error}",)
        raise


def _longest_warm_up(jobs: Mapping[str, Job]) -> int | None:
    """A member that states none needs all the history."""
    stated = [job.warm_up for job in jobs.values() if job.warm_up]
    return max(stated) if len(stated) == len(jobs) else None


def _named_apart(members: Sequence[Named]) -> list[Named]:
    """A second Cross is called Cross 2."""
    named: dict[str, Named] = {}
    counts = Counter[str]()
    for member in members:
        if isinstance(member.strategy, Portfolio):
            raise InputError(f"strategies: {member.name} is a portfolio itself. List its members instead.")
        name = member.name
        while name in named:
            counts[member.name] += 1
            name = f"{member.name} {counts[member.name] + 1}"
        named[name] = member._replace(name=name)
    return list(named.values())


def _listed(member: Named, portfolio: Job) -> Member:
    job, shared = member.job, portfolio.data
    path = job.data.path or shared.path
    symbols = expand_symbols(job.data.model_copy(update={"path": shared.path or path})).symbols
    return Member(
        name=member.name,
        strategy=job.strategy,
        params=params_of(member.strategy),
        data=MemberData(
            symbols=symbols or expand_symbols(shared).symbols,
            timeframe=job.data.timeframe or shared.timeframe,
        ),
        seed=(job if "seed" in job.model_fields_set else portfolio).seed,
        version=job.version,
        has_sweep=bool(job.sweep.grid or job.sweep.search) and "sweep" not in portfolio.model_fields_set,
    )


def _all_data(own: Data, members: Mapping[str, Data], listed: Sequence[Member]) -> Data:
    every = [member.data.symbols for member in listed]
    if any(every) and not all(every):
        unplaced = next(member.name for member in listed if not member.data.symbols)
        raise InputError(
            f"strategies: {unplaced} has no `data.symbols`. Give them to it, or to the portfolio."
        )
    symbols = list(dict.fromkeys(symbol for some in every for symbol in some))
    read = [symbol for data in (own, *members.values()) for symbol in data.context if symbol not in symbols]
    update: dict[str, Any] = {"symbols": symbols, "context": list(dict.fromkeys(read))}
    for key in Data.model_fields.keys() - {"symbols", "context", "timeframe"}:
        if not _left_to(own, members, key):
            continue
        stated = _stated(members, key)
        if key in _SIMULATED:
            update[key] = next(iter(stated.values()))
        elif key in _BY_SYMBOL and symbols:
            theirs = {one.name: [*one.data.symbols, *members[one.name].context] for one in listed}
            each = {
                name: {symbol: value for symbol in theirs[name] if (value := for_symbol(setting, symbol))}
                for name, setting in stated.items()
            }
            update[key] = _merged(f"data.{key}", each) or None
        else:
            update[key] = _agreed(f"data.{key}", stated)
    return own.model_copy(update=update)


def _stated(sections: Mapping[str, Job | Data], key: str) -> dict[str, Any]:
    return {name: getattr(one, key) for name, one in sections.items() if key in one.model_fields_set}


def _left_to(own: Job | Data, members: Mapping[str, Job | Data], key: str) -> bool:
    return key not in own.model_fields_set and bool(_stated(members, key))


def _agreed(key: str, stated: Mapping[str, Any]) -> Any:
    (first, value), *others = stated.items()
    for name, other in others:
        if other != value:
            raise InputError(f"strategies: {first} and {name} differ in `{key}`. Give the portfolio its own.")
    return value


def _merged(key: str, tables: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    return {
        symbol: _agreed(
            f"{key}.{symbol}", {name: one[symbol] for name, one in tables.items() if symbol in one}
        )
        for table in tables.values()
        for symbol in table
    }
