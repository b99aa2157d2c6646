"""Tell Griffe, which reads the source for the API reference, what only happens at run time."""

from collections.abc import Iterator

import griffe


class RunTime(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_) -> None:
        # lazy-loader makes `__all__` from the stub, whose names Griffe marks as absent at run time.
        if pkg.exports is None:
            pkg.exports = [name for name, member in pkg.members.items() if not member.runtime]

        # Subclasses need their bases' members, so nothing changes until all classes have been read.
        for cls, fields in [(cls, _constructor_fields(cls)) for cls in _classes(pkg)]:
            if fields:
                parameters = griffe.Parameters(griffe.Parameter("self"), *map(_parameter, fields))
                cls.set_member("__init__", griffe.Function("__init__", parameters=parameters))
            for name, member in list(cls.members.items()):
                in_signature = member in fields and not member.docstring
                if in_signature or (name.startswith("__") and name not in ("__init__", "__call__")):
                    cls.del_member(name)
                elif member.is_attribute:
                    member.value = _default(member.value)


def _classes(module: griffe.Module) -> Iterator[griffe.Class]:
    for member in module.members.values():
        if member.is_alias:
            continue
        if member.is_module:
            yield from _classes(member)
        elif member.is_class:
            yield member


def _constructor_fields(cls: griffe.Class) -> list[griffe.Attribute]:
    """The fields of an Equinox module or a named tuple, unless it has its own constructor."""
    lineage = [*reversed(cls.mro()), cls]
    bases = {str(base) for ancestor in lineage for base in ancestor.bases}
    if not bases & {"eqx.Module", "NamedTuple"} or "__init__" in cls.all_members:
        return []
    members = {name: member for ancestor in lineage for name, member in ancestor.members.items()}
    return [each for each in members.values() if "instance-attribute" in each.labels]


def _parameter(field: griffe.Attribute) -> griffe.Parameter:
    kind, default = griffe.ParameterKind.positional_or_keyword, _default(field.value)
    return griffe.Parameter(field.name, annotation=field.annotation, kind=kind, default=default)


def _default(value: str | griffe.Expr | None) -> str | griffe.Expr | None:
    """The default that `eqx.field(...)` names, or any other value as it is."""
    if not (isinstance(value, griffe.ExprCall) and value.canonical_path == "equinox.field"):
        return value
    options = {keyword.name: keyword.value for keyword in value.arguments}
    if "default_factory" in options:
        return griffe.ExprCall(options["default_factory"], [])
    return options.get("default")
