"""Writes docs/api.md from the docstrings of the public names. Run `python docs/make_api_reference.py`.

It reads the source, so that the page is the same under every Python and library version. Only what is made
from a request's options is imported.
"""

import ast
import importlib
import inspect
import operator
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "api.md"

_INTRODUCTION = """\
# API reference

This page lists every public name. [The library page](library.md) shows how they work together.
Each function that has a twin named `…_async` takes the same arguments there, and is awaited.

<!-- Made from the docstrings by docs/make_api_reference.py. Edit those, and not this page. -->
"""
_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?:(?: {4}.*)?(?:\n|$))+)", re.M)
_WIDTH = 100

Function = ast.FunctionDef | ast.AsyncFunctionDef


def reference() -> str:
    parts = [_INTRODUCTION]
    for package, listing in (("cc_dagster", "__init__.pyi"), ("cc_dagster.testing", "__init__.py")):
        parts.append(f"## {package}\n")
        exported = _imported_names(ROOT.joinpath(*package.split("."), listing), package)
        for name in sorted(exported, key=lambda name: (name[0].isupper(), name)):
            if not name.endswith(("_async", "__")):
                parts += [f"### {name}\n", *_describe(name, exported[name])]
    return "\n".join(parts)


def _imported_names(path: Path, package: str) -> dict[str, str]:
    return {
        alias.name: f"{package}.{node.module}" if node.level else str(node.module)
        for node in _statements(path)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }


def _statements(path: Path) -> list[ast.stmt]:
    return ast.parse(path.read_text("utf-8")).body


def _describe(name: str, module: str) -> Iterator[str]:
    path = ROOT.joinpath(*module.split(".")).with_suffix(".py")
    body = _statements(path)
    defined = {node.name: node for node in body if isinstance(node, Function | ast.ClassDef)}
    node = defined.get(name) or defined.get(f"{name}_async")
    if isinstance(node, ast.ClassDef):
        yield from _describe_class(node, module)
        fields = " ".join(
            ast.unparse(field.annotation) for field in node.body if isinstance(field, ast.AnnAssign)
        )
        for part in dict.fromkeys(
            re.findall(r"Sequence\[([A-Z]\w+)", fields)
        ):  # records that users only read
            yield from (f"#### {part}\n", *_describe(part, module))
    elif node:
        yield from _describe_function(name, node, module, node.name)
    elif name in (imported := _imported_names(path, module)):
        yield from _describe(name, imported[name])
    else:  # a value, whose docstring follows its assignment
        after = next(
            body[at + 1 :] for at, node in enumerate(body) if re.match(rf"{name}\b", ast.unparse(node))
        )
        yield _prose(name, ast.get_docstring(ast.Module(after, [])))


def _is_made_from_options(node: Function | ast.ClassDef) -> bool:
    return any(re.match(r"\w*takes\(|documented$", ast.unparse(one)) for one in node.decorator_list)


def _as_imported(module: str, path: str) -> tuple[str, str | None]:
    """The arguments and the docstring of what is made from options."""
    made = operator.attrgetter(path)(importlib.import_module(module))
    signature = inspect.signature(made).replace(return_annotation=inspect.Signature.empty)
    return re.sub(r"\b(?:[a-z_]\w*\.)+(?=[A-Z])", "", str(signature))[1:-1], made.__doc__


def _describe_function(name: str, node: Function, module: str, path: str) -> Iterator[str]:
    arguments, docstring = _as_imported(module, path) if _is_made_from_options(node) else (None, None)
    yield from (_code(_signature(name, node, arguments)), _prose(name, docstring or ast.get_docstring(node)))


def _describe_class(node: ast.ClassDef, module: str) -> Iterator[str]:
    if _is_made_from_options(node):
        arguments, docstring = _as_imported(module, node.name)
        yield from (_code(_wrapped(f"class {node.name}({arguments})")), _prose(node.name, docstring))
    else:
        yield from _describe_fields(node)
    for method in node.body:
        if isinstance(method, Function) and not method.name.startswith("_") and ast.get_docstring(method):
            name = f"{node.name}.{method.name}"
            yield from (f"#### {name}\n", *_describe_function(name, method, module, name))


def _describe_fields(node: ast.ClassDef) -> Iterator[str]:
    bases = [text for base in node.bases if not (text := ast.unparse(base)).startswith(("_", "Refuses"))]
    lines = [f"class {node.name}({', '.join(bases)})" if bases else f"class {node.name}"]
    lines += [
        f"    {ast.unparse(field.target)}: {ast.unparse(field.annotation)}"
        for field in node.body
        if isinstance(field, ast.AnnAssign) and not ast.unparse(field.target).startswith("_")
    ]
    methods = [member for member in node.body if isinstance(member, Function)]
    lines += [_signature(node.name, method) for method in methods if method.name == "__init__"]
    yield from (_code("\n".join(lines)), _prose(node.name, ast.get_docstring(node)))


def _signature(name: str, node: Function, imported: str | None = None) -> str:
    result = ast.unparse(node.returns) if node.returns else "None"
    if any("property" in ast.unparse(decorator) for decorator in node.decorator_list):
        return f"{name}: {result}"
    arguments = re.sub(r"^(self|cls)(, |$)", "", imported or ast.unparse(node.args))
    arguments = re.sub(r"(: [^=]*[^= ])=", r"\1 = ", arguments)
    if any("contextmanager" in ast.unparse(decorator) for decorator in node.decorator_list):
        result = result.replace("Iterator", "ContextManager")
    return _wrapped(f"{name}({arguments})" + ("" if node.name == "__init__" else f" -> {result}"))


def _wrapped(line: str) -> str:
    if len(line) <= _WIDTH:
        return line
    return re.sub(r", (?=\*|\w+: )", ",\n    ", line.replace("(", "(\n    ", 1))


def _code(text: str) -> str:
    return f"```text\n{text}\n```\n"


def _prose(name: str, docstring: str | None) -> str:
    if not docstring:
        raise ValueError(f"The public name {name} has no docstring.")

    def section(found: re.Match[str]) -> str:
        body = textwrap.dedent(found[2]).strip()
        if found[1] in ("Returns", "Yields"):
            return f"**{found[1]}:** {body}\n\n"
        entries = re.sub(r"^(\S[^:\n]*):", r"- `\1`:", body, flags=re.M).replace("\n    ", "\n  ")
        return f"**{found[1].replace('Args', 'Arguments')}:**\n\n{entries}\n\n"

    return _SECTION.sub(section, docstring).rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
