"""Finds in Metal source what Apple's compiler rejects or gets wrong, and clang lets through."""

import re

NUMBER = r"[iuf](?:8|16|32|64)(?:x[24])?|u?(?:char|short|int|long)|float|half|bool"
TYPE = rf"\b(?:{NUMBER}|void|type|T|Arguments|\w+_fragment)\b"
SPACE = r"\b(?:device|constant|threadgroup|thread|DEVICE)"
DEVICE_POINTER = r"\b(?:device|DEVICE) (?:const )?\w+ ?\*"
RESERVED = (
    "half|bfloat|kernel|vertex|fragment|device|constant|thread|threadgroup|sampler|texture|buffer|main|metal|signed"
)
MISSING = "erf|erfc|erfinv|expm1|log1p|lgamma|tgamma|hypot|cbrt"

RULES = {
    "a type that Metal lacks": r"\b(?:double|f64|long long)\b",
    "a reserved name": rf"{TYPE}[ *&]+(?:{RESERVED})\b\s*[=;,)\[]",
    "a function that Metal lacks": rf"\b(?:{MISSING})\s*\(",
    "a function that is wrong for some numbers": r"\bfast::|\b(?:tanh|pow|powr|round|isnan|simd_ballot)\s*\(",
    "more than 31 buffers": r"\[\[buffer\((?:3[1-9]|[4-9]\d|\d{3,})\)\]\]",
    "no limit on threads": r"(?<!\)\]\] )kernel void",
    # A device pointer is cast from a buffer's base address, or from the address of a subscripted element.
    "a device pointer from a computed address": (
        rf"{DEVICE_POINTER}\s*[>)](?!\(base\)\[index\]|\(&AT\(type, base, index\)\))"
        r"|\b(?:AT_\w+\(|AT\(\w+, |VECTOR_AT\(\w+, \w+, )(?!(?:base|b\d+), )"
        r"|\bb\d+ = (?!u64\(FIXED_i64\(buffers \+ u64\(\d+\)\)\);)"
    ),
}


def _bare_remainders(source):
    """Each % whose left operand is not a call of OPAQUE."""
    for match in re.finditer(r" ?%", source):
        start, depth = match.start(), 0
        while source[start - 1] == ")" or depth > 0:
            start -= 1
            depth += {")": 1, "(": -1}.get(source[start], 0)
        if not source.endswith("OPAQUE", 0, start):
            yield source[max(0, match.start() - 40) : match.end()]


def lint(source):
    """A list of (rule, text)."""
    source = re.sub(r"//.*", "", source)
    found = [(rule, match[0]) for rule, pattern in RULES.items() for match in re.finditer(pattern, source)]
    found += [("a bare remainder", text) for text in _bare_remainders(source)]
    pointers = re.finditer(rf"({SPACE} )?(?:const )?{TYPE} ?[*&]", source)
    return found + [("a pointer with no address space", match[0]) for match in pointers if not match[1]]
