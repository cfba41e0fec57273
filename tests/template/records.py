"""Application classes that the template and serializer tests store."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Any, final
from uuid import UUID

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel


class State(Enum):
    OPEN = 1
    PAID = 2


@dataclass
class LineItem:
    sku: str
    count: int


@final
@dataclass(frozen=True)
class Point:
    x: int


@dataclass
class Order:
    id: int
    total: Decimal
    placed: datetime
    reference: UUID
    state: State
    signature: bytes | None
    lines: list[LineItem]
    related: list[int] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    location: Point | None = None
    extra: Any = None


class Customer(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, strict=True)

    full_name: str
    photo: bytes
    orders: list[Order]


JAVA_CLASSES = {
    cls: f"com.shop.{cls.__name__}" for cls in (State, LineItem, Point, Order, Customer)
}
