"""Recording which columns of a source, and which keys inside them, are used."""

from typing import Any

from rlhf_data.sources.report import Ledger
from rlhf_data.sources.rows import Row, normalize_name
from rlhf_data.sources.schemas.messages import MESSAGE_KEYS


class ColumnAuditor:
    """Records the column usage of one source in `ledger`, once for each distinct row shape."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.data_names: set[str] = set()
        """Columns that the caller consumes itself."""
        self.recorded_shapes: set[tuple[object, ...]] = set()

    def record_usage(self, row: Row) -> None:
        """Record the columns of `row` after it was parsed, including nested keys."""
        if self._is_new_shape((row.raw_names, *row.accessed)):
            for raw_name in row.raw_names:
                name = normalize_name(raw_name)
                is_used = name in self.data_names or (name in row and row.is_accessed(name))
                self.ledger.record_column(str(raw_name), is_used)
        for name, value in row.accessed.items():
            if "." in name and (parent_name := name.partition(".")[0]) in row:
                self._record_nested_keys(parent_name, row.cells[parent_name], row)
            if type(value) is not str:
                self._record_nested_keys(name, value, row)

    def _record_nested_keys(self, parent_name: str, value: Any, row: Row) -> None:
        for item in value if isinstance(value, list) else [value]:
            if not (isinstance(item, dict) and self._is_new_shape((parent_name, *item))):
                continue
            keys = list(map(normalize_name, item))
            is_message = "role" in keys or "from" in keys
            if is_message or parent_name not in row.accessed:
                for key in keys:
                    name = f"{parent_name}.{key}"
                    is_used = (is_message and key in MESSAGE_KEYS) or row.is_accessed(name)
                    self.ledger.record_column(name, is_used)

    def _is_new_shape(self, shape: tuple[object, ...]) -> bool:
        if is_new := shape not in self.recorded_shapes:
            self.recorded_shapes.add(shape)
        return is_new
