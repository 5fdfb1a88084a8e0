"""Small value classes whose fields are checked when they are written."""

from typing import Any, ClassVar, Generic, Self, TypeVar, overload

from mpsx._base.arguments import Converter
from mpsx._base.errors import MisuseError

T = TypeVar("T")


class Field(Generic[T]):
    """A documented attribute that converts what it is given."""

    def __init__(self, convert: Converter[T], doc: str) -> None:
        self.convert = convert
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> T: ...
    def __get__(self, instance: object, owner: type | None = None) -> Self | T:
        return self if instance is None else self.read(instance)

    def __set__(self, instance: Any, value: object) -> None:
        vars(instance)[self.name] = self.checked(instance, value)

    def read(self, instance: Any) -> T:
        if self.name not in vars(instance):
            raise MisuseError(f"this {type(instance).__name__} was never initialized")
        value: T = vars(instance)[self.name]
        return value

    def checked(self, instance: object, value: object) -> T:
        return self.convert(value, f"{type(instance).__name__}.{self.name}")


class Record:
    """Compares, prints, copies and pickles by its Fields, which its constructor takes in order."""

    _arguments: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._arguments += tuple(name for name, x in vars(cls).items() if isinstance(x, Field))

    def _values(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in self._arguments])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Record) or type(other) is not type(self):
            return NotImplemented
        return self._values() == other._values()

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._arguments)
        return f"{type(self).__name__}({fields})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._values()
