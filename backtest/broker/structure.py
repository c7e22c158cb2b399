"""A mutable numba structure whose fields can be used where reference counting is off.

Numba's own `structref` refuses that, and with counting on, the atomic updates are most of an order's cost.
"""

from typing import Any

from numba.core import cgutils, imputils, types
from numba.core.runtime.context import NRTContext
from numba.experimental import structref
from numba.extending import lower_getattr_generic, lower_setattr_generic, models, register_model


@structref.register
class _Counted(types.StructRef):
    def preprocess_fields(self, fields: Any) -> Any:
        return tuple((name, types.unliteral(kind)) for name, kind in fields)


class Structure(_Counted):
    pass


register_model(Structure)(models.StructRefModel)


def _fields(context: Any, builder: Any, kind: Any, structure: Any) -> Any:
    meminfo = cgutils.create_struct_proxy(kind)(context, builder, value=structure).meminfo
    payload = kind.get_data_type()
    address = NRTContext(context, True).meminfo_data(builder, meminfo)
    pointer = builder.bitcast(address, context.get_value_type(payload).as_pointer())
    return cgutils.create_struct_proxy(payload)(context, builder, ref=pointer)


@lower_getattr_generic(Structure)
def _read(context: Any, builder: Any, kind: Any, structure: Any, name: str) -> Any:
    value = getattr(_fields(context, builder, kind, structure), name)
    return imputils.impl_ret_borrowed(context, builder, kind.field_dict[name], value)


@lower_setattr_generic(Structure)
def _write(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    kind, fields = signature.args[0].field_dict[name], _fields(context, builder, signature.args[0], values[0])
    new, old = context.cast(builder, values[1], signature.args[1], kind), getattr(fields, name)
    if context.enable_nrt:
        context.nrt.incref(builder, kind, new)
        context.nrt.decref(builder, kind, old)
    setattr(fields, name, new)
