"""scripts/tidy.py on small projects with planted faults. `./dev lint` runs this."""

import json
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/tidy.py"

# One for each way in which a check sees code: the syntax tree, its control flow, the preprocessor, and the compiler.
FAULTS = {
    "modernize-use-nullptr": "int* pointer = 0;",
    "google-explicit-constructor": "struct Box {\n  Box(int size);\n};",
    "misc-redundant-expression": "bool same(int x) { return x == x; }",
    "bugprone-infinite-loop": "void spin() {\n  int i = 0;\n  while (i < 3) {}\n}",
    "bugprone-suspicious-include": '#include "empty.c"',
    "performance-unnecessary-value-param": "struct Big { Big(const Big&); int n; };\nint n(Big b) { return b.n; }",
    "clang-diagnostic-empty-body": "void pause(bool now) {\n  if (now);\n}",
    "clang-diagnostic-error": "int broken = undeclared;",
}


def private(code):
    return f"namespace {{\n{code}\n}}  // namespace\n"


class TidyTest(unittest.TestCase):
    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        (self.root / "build").mkdir()
        (self.root / "server").mkdir()

    def check(self, **files):
        """Writes a_h as a.h and so on. Gives the findings, and how many sources were checked jointly and alone."""
        for name, code in files.items():
            (self.root / "server" / name.replace("_", ".")).write_text(code + "\n")
        sources = sorted(self.root.glob("server/*.cc"))
        commands = [{"file": str(each), "command": f"c++ -std=c++20 -o out -c {each}"} for each in sources]
        (self.root / "build/compile_commands.json").write_text(json.dumps(commands))
        done = subprocess.run([sys.executable, SCRIPT, self.root / "build"], capture_output=True, text=True)
        findings = set(re.findall(r"/(\w+\.\w+):\d+:\d+: error: .*\[([\w-]+)", done.stdout))
        self.assertEqual((done.returncode, done.stderr), (int(bool(findings)), ""))
        jointly, alone = re.search(r"(\d+) were checked jointly and (\d+) alone", done.stdout).groups()
        return findings, int(jointly), int(alone)

    def test_each_fault_is_found_in_its_own_source_and_again_the_next_time(self):
        files = {f"s{number}_cc": code for number, code in enumerate(FAULTS.values())}
        expected = {(f"s{number}.cc", check) for number, check in enumerate(FAULTS)}
        self.assertEqual(self.check(a_cc="int a;", z_cc="int z;", empty_c="", **files), (expected, 2, len(FAULTS)))
        self.assertEqual(self.check(), (expected, 0, len(FAULTS)))

    def test_private_names_may_repeat(self):
        code = private("constexpr int kSize = 1;\nstruct Row {};\nint Size(Row) { return kSize; }")
        self.assertEqual(self.check(a_cc=code, b_cc=code, c_cc=code), (set(), 3, 0))

    def test_a_private_name_may_be_that_of_another_s_header(self):
        files = {"a_cc": private("struct Row {};"), "b_cc": '#include "row.h"', "row_h": "struct Row {};\nRow row();"}
        self.assertEqual(self.check(**files), (set(), 2, 0))

    def test_sources_that_clash_are_checked_apart(self):
        same = "int one() { return 1; }"
        self.assertEqual(self.check(a_cc=same, b_cc=same, c_cc="int c;"), (set(), 2, 1))

    def test_a_macro_hides_nothing_in_a_later_source(self):
        found, *_ = self.check(a_cc="#define QUIET", b_cc="#ifndef QUIET\nint* pointer = 0;\n#endif")
        self.assertEqual(found, {("b.cc", "modernize-use-nullptr")})

    def test_a_header_s_change_is_checked_in_the_sources_that_reach_it(self):
        outer = '#include "outer.h"'
        self.assertEqual(self.check(a_cc=outer, b_cc=outer, c_cc="", outer_h='#include "in.h"', in_h=""), (set(), 3, 0))
        self.assertEqual(self.check(), (set(), 0, 0))
        self.assertEqual(self.check(in_h="void take(int* = 0);")[0], {("in.h", "modernize-use-nullptr")})
        self.assertEqual(self.check(in_h="void take();"), (set(), 2, 0))


if __name__ == "__main__":
    unittest.main()
