"""What every stage does with its Params. params.py declares them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from pyspark.ml.param import Param, Params

from ...frameworks.settings import Settings
from .checks import Check, checked

Self = TypeVar("Self", bound="Stage")


def param(name: str, doc: str) -> Param[Any]:
    return Param(Params._dummy(), name, doc)


class Stage(Params):
    #: The settings that must not be None.
    _REQUIRED: ClassVar[Sequence[str]]
    _CHECKS: ClassVar[Mapping[str, Check]]

    def setParams(self: Self, **settings: Any) -> Self:
        """Sets Params by their names, and returns the stage."""
        for name, value in settings.items():
            if not isinstance(getattr(self, name, None), Param):
                raise ValueError(f"{type(self).__name__} has no setting {name!r}")
            self._paramMap[self.getParam(name)] = checked(name, value, self._CHECKS.get(name))
        return self

    def _settings(self) -> Settings:
        """Checks every value, since `set`, `copy` and parameter grids pass by setParams."""
        # A stored model may lack a setting. It then takes the default of one that is required, and else None.
        values: dict[str, Any] = dict.fromkeys(p.name for p in self.params)
        values |= {name: getattr(Settings, name) for name in self._REQUIRED}
        values |= {p.name: checked(p.name, v, self._CHECKS.get(p.name)) for p, v in self.extractParamMap().items()}
        for name in self._REQUIRED:
            if values[name] is None:
                raise ValueError(f"{name} must be set")
        return Settings(**values)

    def _adopt(self, constructor: Callable[..., Any]) -> None:
        """Takes the Params' defaults from a `keyword_only` constructor, and sets those that it was given."""
        keywords = inspect.signature(constructor).parameters
        self._defaultParamMap.update({p: keywords[p.name].default for p in self.params})
        self.setParams(**vars(self).pop("_input_kwargs"))
