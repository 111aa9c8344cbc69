#!/usr/bin/env python3
"""compare_headers.py COMPILER_FLAG...: compares openmpi/abi with Open MPI's own headers.

The flags must find those headers. clang lists the declarations in openmpi/abi, so a new one is
checked without a change here. One program prints each size, offset, constant and type match. It is
compiled once with our declarations and once with real_headers.h, and the outputs are compared.
The variable REAL_CPPFLAGS has further flags for the second compilation.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TEST_DIRECTORY = Path(__file__).resolve().parent
SOURCE_DIRECTORY = TEST_DIRECTORY.parent.parent
ABI_DIRECTORY = SOURCE_DIRECTORY / "openmpi/abi"
HEADERS = [path for path in sorted(ABI_DIRECTORY.glob("*.h")) if path.name != "probe.h"]
OWN_INCLUDES = "".join(f'#include "{path}"\n' for path in HEADERS)
FLAGS = ["-std=gnu23", "-D_GNU_SOURCE", "-w", f"-I{SOURCE_DIRECTORY}", *sys.argv[1:]]

# Macros and inline functions have no declaration to list, so these expressions evaluate them.
INITIALIZERS = [
    'MCA_BTL_DEFAULT_VERSION("name")',
    "MCA_RCACHE_BASE_VERSION_3_0_0",
    "OMPI_OSC_BASE_VERSION_3_0_0",
]
EXPRESSIONS = [
    "MCA_BTL_ENDPOINT_ANY",
    *(f"ompi_proc_sentinel_to_name(0x89abcdef1234fedb).{field}" for field in ["jobid", "vpid"]),
    *(f"OPAL_PROC_ON_LOCAL_NODE({flags})" for flags in range(16)),
]

PROLOGUE = r"""
#include <stdio.h>
#define PRINT_NUMBER(label, value) printf("%s\t%lld\n", label, (long long)(value))
#define HAS_TYPE(value, ...) \
    __builtin_types_compatible_p(typeof_unqual(value), typeof_unqual(__VA_ARGS__))
static void print_component(const char *label, const mca_base_component_t *component)
{
    printf("%s\t", label);
    for (size_t i = 0; i < sizeof(*component); i++)
        printf("%02x", ((const unsigned char *)component)[i]);
    printf("\n");
}
int main(void)
{
#ifdef PMIX_TIMEOUT
    printf("PMIX_TIMEOUT\t%s\n", OPAL_MAJOR_VERSION >= 5 ? PMIX_TIMEOUT : "");
#else
    printf("PMIX_TIMEOUT\t\n");
#endif
"""


def read_declarations():
    """Returns the nodes of clang's syntax tree for the top-level declarations in openmpi/abi."""
    command = ["clang-22", *FLAGS, "-fsyntax-only", "-Xclang", "-ast-dump=json", "-xc", "-"]
    tree = json.loads(subprocess.check_output(command, input=OWN_INCLUDES, text=True))
    current_file = ""

    # A location names its file only if that differs from the preceding location's.
    def track_file(value):
        nonlocal current_file
        if isinstance(value, dict):
            current_file = value.get("file", current_file)
            value = [child for key, child in value.items() if key != "includedFrom"]
        if isinstance(value, list):
            for child in value:
                track_file(child)

    declarations = []
    for node in tree["inner"]:
        track_file(node["loc"])
        if Path(current_file).parent == ABI_DIRECTORY and not node.get("isImplicit"):
            declarations.append(node)
        track_file(node)
    return declarations


def list_field_facts(type_name, record, prefix=""):
    unnamed_record = None
    for node in record.get("inner", []):
        if node["kind"] == "RecordDecl":
            unnamed_record = node
        if node["kind"] != "FieldDecl" or node["name"].startswith(
            ("reserved", "remainder", "spare")
        ):
            continue
        path, field_type = prefix + node["name"], node["type"]["qualType"]
        yield f"offset of {type_name}.{path}", f"offsetof({type_name}, {path})"
        if "(unnamed" in field_type:
            yield from list_field_facts(type_name, unnamed_record, f"{path}.")
        else:
            yield f"type of {type_name}.{path}", f"HAS_TYPE((({type_name} *)0)->{path}, {field_type})"


def list_facts(node):
    """Yields a label and a C expression for each fact that the declaration `node` states."""
    kind, name, children = node["kind"], node.get("name"), node.get("inner", [])
    declared_type = node.get("type", {}).get("qualType", "")
    if kind == "RecordDecl" and node.get("completeDefinition"):
        last_field = [child["name"] for child in children if child["kind"] == "FieldDecl"][-1]
        if last_field != "remainder":
            yield f"{'maximum ' if last_field == 'spare' else ''}size of {name}", f"sizeof({name})"
        yield from list_field_facts(name, node)
    elif kind == "EnumDecl" and children:
        yield f"size of {name}", f"sizeof({name})"
        for child in children:
            yield f"value of {child['name']}", child["name"]
    elif kind == "VarDecl" and node.get("constexpr"):
        yield f"value of {name}", name
    elif kind == "TypedefDecl" and declared_type.split(" ")[-1] == name:
        pass  # it names the struct, union or enum of the same name
    elif kind in ("TypedefDecl", "VarDecl", "FunctionDecl"):
        if node.get("storageClass") != "static":
            yield f"type of {name}", f"HAS_TYPE({name}, {declared_type})"
    elif kind not in ("RecordDecl", "EnumDecl", "StaticAssertDecl"):
        sys.exit(f"cannot check the declaration {name}, whose kind is {kind}")


def evaluate_facts(includes, statements, extra_flags=()):
    with tempfile.TemporaryDirectory() as directory:
        program = f"{directory}/facts"
        subprocess.run(
            ["gcc", *FLAGS, *extra_flags, "-xc", "-", "-o", program],
            input=f"{includes}{PROLOGUE}{statements}}}\n",
            text=True,
            check=True,
        )
        output = subprocess.check_output([program], text=True)
    return dict(line.split("\t") for line in output.splitlines())


def main():
    facts = [fact for node in read_declarations() for fact in list_facts(node)]
    facts += [(expression, expression) for expression in EXPRESSIONS]
    statements = "".join(f'PRINT_NUMBER("{label}", ({value}));\n' for label, value in facts)
    for index, initializer in enumerate(INITIALIZERS):
        statements += f"static const mca_base_component_t component{index} = {{{initializer}}};\n"
        statements += f'print_component("{initializer.split("(")[0]}", &component{index});\n'
    own = evaluate_facts(OWN_INCLUDES, statements)
    real = evaluate_facts(
        f'#include "{TEST_DIRECTORY}/real_headers.h"\n',
        statements,
        os.environ.get("REAL_CPPFLAGS", "").split(),
    )

    failure_count = 0
    for label, value in own.items():
        if label.startswith("maximum"):
            is_matching = int(value) >= int(real[label])
        else:
            is_matching = value == real[label] and not (label.startswith("type") and value == "0")
        if not is_matching:
            failure_count += 1
            print(f"{label} differs: {value} in openmpi/abi, {real[label]} in Open MPI")
    print(f"{len(own)} facts, {failure_count} differences")
    return int(failure_count > 0 or not facts)


if __name__ == "__main__":
    sys.exit(main())
