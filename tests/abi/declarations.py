"""Lists what mpsx.h declares, a line each. Run it to record a version when it is released:

python -m tests.abi.declarations > tests/abi/version_N.txt
"""

import re

from tools.libmpsx import CSRC

HEADER = CSRC / "mpsx.h"


def declarations(header):
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    code = re.sub(r"#ifdef __cplusplus.*?#endif", "", code, flags=re.DOTALL)
    found = re.findall(r"^#define MPSX_(?!H$|API |ABI_VERSION ).*", code, re.MULTILINE)
    code = re.sub(r"^#.*", "", code, flags=re.MULTILINE)

    # An enum may gain members, so each is listed on its own.
    for members in re.findall(r"enum (?:\w+ )?\{(.*?)\};", code, re.DOTALL):
        found += filter(str.strip, members.split(","))
    code = re.sub(r"enum (?:\w+ )?\{.*?\};", "", code, flags=re.DOTALL)

    statement = ""
    for piece in code.split(";"):
        statement += piece + ";"
        if statement.count("{") == statement.count("}"):
            found.append(statement)
            statement = ""
    return [" ".join(line.split()) for line in found if line.strip() != ";"]


if __name__ == "__main__":
    print(*declarations(HEADER.read_text()), sep="\n")
