"""Holds the API's result types to what the commands really return."""

from pydantic import TypeAdapter


def assert_typed(result, kind):
    TypeAdapter(kind).validate_python(result, strict=True, extra="forbid")
