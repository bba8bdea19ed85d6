"""A table of built-in members, to which plugins add their own."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from branchsweep_base.errors import InputError, unknown

Member = TypeVar("Member")


class Registry(dict[str, Member]):
    """A mapping from names to members. `noun` is what messages call a member.

    A plugin may replace the `replaceable` members, since it may have had their names first.
    """

    def __init__(
        self, noun: str, built_in: Mapping[str, Member], replaceable: Mapping[str, Member] = {}
    ) -> None:
        self.shipped = {**built_in, **replaceable}
        super().__init__(self.shipped)
        self.noun, self.built_in = noun, tuple(built_in)

    @property
    def from_plugins(self) -> dict[str, Member]:
        return {
            name: member for name, member in self.items() if member is not self.shipped.get(name)
        }

    def register(self, name: str, member: Member) -> None:
        """Add a member, or replace a plugin's, since a plugin file may be run more than once."""
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)):
            rule = "made of letters, digits and underscores"
            raise InputError(f"a {self.noun}'s name is {rule}, got {name!r}")
        if name in self.built_in:
            raise InputError(f"'{name}' is a built-in {self.noun}. Choose another name.")
        self[name] = member

    def check_name(self, name: Any) -> str:
        """Validate a name from a user's file, and suggest the nearest on a miss."""
        if str(name) not in self:
            raise ValueError(unknown(self.noun, name, self))
        return str(name)
