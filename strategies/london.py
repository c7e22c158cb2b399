from backtest import Context, Strategy


class London(Strategy):
    """Trade the first break of the night's range. Half comes off at 1R, and the stop moves to the entry."""

    risk: float = 0.005

    def prepare(self, bars):
        clock = bars.index.tz_convert("Europe/London")
        return {"hour": clock.hour + clock.minute / 60}

    def on_bar(self, ctx: Context):
        if ctx.bars.hour[-1] == 7.75:  # this M15 bar has closed at 08:00
            top, bottom = ctx.bars.high[-32:].max(), ctx.bars.low[-32:].min()
            r = (top - bottom) / ctx.point + 20
            plan = {"sl_points": r, "tp_points": 2 * r, "take": [(r, 0.5)], "break_even": r, "good_for": 16}
            ctx.buy(risk=self.risk, stop=top + 20 * ctx.point, oco="range", tag="break up", **plan)
            ctx.sell(risk=self.risk, stop=bottom - 20 * ctx.point, oco="range", tag="break down", **plan)
            ctx.log(top=top, bottom=bottom)
        elif ctx.positions and ctx.bars.hour[-1] >= 20:
            ctx.close_all()
