"""Shows `decode_fn` its times in one zone, whichever a session has."""

from __future__ import annotations

import pyarrow as pa


def in_zone(column: pa.Array, zone: str | None) -> pa.Array:
    """Every instant stays what it is."""
    kind = _type_in(column.type, zone) if zone else column.type
    return column if kind == column.type else column.cast(kind)


def _type_in(kind: pa.DataType, zone: str) -> pa.DataType:
    def field(of: pa.Field) -> pa.Field:
        return of.with_type(_type_in(of.type, zone))

    if pa.types.is_timestamp(kind) and kind.tz:
        return pa.timestamp(kind.unit, zone)
    if pa.types.is_map(kind):
        return pa.map_(field(kind.key_field), field(kind.item_field))
    if pa.types.is_list(kind):
        return pa.list_(field(kind.value_field))
    return pa.struct(map(field, kind)) if pa.types.is_struct(kind) else kind
