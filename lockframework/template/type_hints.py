"""Derives the declared types of a value and of its members from type annotations.

JSON does not distinguish base64 from text or a date from a number, and Jackson omits the type
wrapper where a field's type determines the class. Both the reader and the writer therefore need
the annotations.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import is_dataclass
from functools import cached_property, lru_cache
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, RootModel

# A field name, a tuple index, or None for all other members of a collection.
_MemberKey = str | int | None


class DeclaredTypes:
    """The types other than None that the annotations allow for one value.

    Attributes:
        classes: The allowed classes, without type arguments. An empty set allows any type.
        has_single_type: Whether exactly one class is allowed.
    """

    def __init__(self, annotations: tuple[Any, ...]) -> None:
        hints = [hint for annotation in annotations for hint in _flatten_annotation(annotation)]
        self._hints = [] if object in hints else hints
        self.classes: set[type] = {get_origin(hint) or hint for hint in self._hints}
        self.has_single_type = len(self.classes) == 1

    def get_member_types(self, key_or_index: str | int) -> "DeclaredTypes":
        """Return the declared types of a field, a mapping value or a sequence item."""
        return self._types_by_member.get(key_or_index) or self._types_by_member[None]

    @cached_property
    def key_types(self) -> "DeclaredTypes":
        """The declared types of a mapping's keys."""
        mappings = [hint for hint in self._hints if issubclass(get_origin(hint) or object, Mapping)]
        return get_declared_types(*(key for hint in mappings for key in get_args(hint)[:1]))

    @cached_property
    def field_name_by_alias(self) -> dict[str, str]:
        """The field name for each serialization alias that its model does not accept as input."""
        return {
            field.serialization_alias: name
            for cls in self.classes
            if issubclass(cls, BaseModel)
            for name, field in cls.model_fields.items()
            if field.serialization_alias and field.serialization_alias != field.validation_alias
        }

    @cached_property
    def _types_by_member(self) -> dict[_MemberKey, "DeclaredTypes"]:
        annotations_by_member: dict[_MemberKey, list[Any]] = defaultdict(list, {None: []})
        for hint in self._hints:
            for member_key, annotation in _iterate_member_annotations(hint):
                if annotation not in annotations_by_member[member_key]:
                    annotations_by_member[member_key].append(annotation)
        return {
            member_key: get_declared_types(*annotations)
            for member_key, annotations in annotations_by_member.items()
        }


@lru_cache(maxsize=4096)
def get_declared_types(*annotations: Any) -> DeclaredTypes:
    """Return the cached `DeclaredTypes` for the union of `annotations`."""
    return DeclaredTypes(annotations)


ANY_TYPE = get_declared_types()


def _flatten_annotation(annotation: Any) -> list[Any]:
    """Return the types other than None that `annotation` allows. `object` represents any type."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return [hint for argument in arguments for hint in _flatten_annotation(argument)]
    if origin is Annotated:
        return _flatten_annotation(arguments[0])
    if origin is Literal:
        return [type(argument) for argument in arguments if argument is not None]
    if isinstance(annotation, type) and issubclass(annotation, RootModel):
        return _flatten_annotation(annotation.model_fields["root"].annotation)
    # These attributes contain the target of a NewType and of a `type` statement.
    for attribute_name in ("__supertype__", "__value__"):
        if hasattr(annotation, attribute_name):
            return _flatten_annotation(getattr(annotation, attribute_name))
    if annotation is NoneType:
        return []
    is_class = annotation is not Any and isinstance(origin or annotation, type)
    return [annotation if is_class else object]


def _iterate_member_annotations(annotation: Any) -> Iterator[tuple[_MemberKey, Any]]:
    """Yield the key and the annotation of each member of the type `annotation`."""
    cls, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if issubclass(cls, BaseModel):
        fields = cls.model_fields
        annotations = {name: field.annotation for name, field in fields.items()}
        # get_type_hints() strips Annotated, whose metadata may not be hashable.
        for name, hint in get_type_hints(SimpleNamespace(__annotations__=annotations)).items():
            for member_key in {name, fields[name].serialization_alias, fields[name].alias} - {None}:
                yield member_key, hint
    elif is_dataclass(cls) or (issubclass(cls, dict) and hasattr(cls, "__total__")):  # TypedDict
        argument_by_typevar = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
        for name, hint in get_type_hints(cls).items():
            yield name, argument_by_typevar.get(hint, hint)
    elif issubclass(cls, tuple) and ... not in arguments:
        yield from enumerate(arguments or get_type_hints(cls).values())
    elif arguments and issubclass(cls, Collection):
        yield None, arguments[-1 if issubclass(cls, Mapping) else 0]
