"""Translate PTX to C: a function for each function, and a statement for each instruction.

Registers are unsigned integers that hold bits. The C runs one thread; driver.c runs it for each
thread of a launch, and supplies barriers and warp operations.

To fill a gap: an unknown instruction raises NotImplementedError with its text. Add a branch to
`instruction`, where `op` is the opcode, `mods` its suffixes, `t` its type and `a` its operands.
`arg(i)` reads operand i, and `result(e)` stores a C expression in operand 0. A suffix that no
branch looks at is ignored. Each module's PTX is in the cache's ptx/ folder, and kernels are
rebuilt whenever this file changes.
"""

import re

PRELUDE = r"""
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long u64; typedef unsigned __int128 u128;
typedef signed char s8; typedef short s16; typedef int s32; typedef long s64; typedef __int128 s128;
typedef _Float16 f16; typedef float f32; typedef double f64;
// From driver.c.
extern u32 SR[12], LANE;
extern char SH[];
void e_bar(), e_wsync(u32), e_die(const char *);
u32 e_shfl(int, u32, u32, u32, u32, int *), e_ballot(int, u32), e_redux(int, u32, u32);
#define INLINE static inline __attribute__((always_inline))
// F* reads bits as a float, and B* gives a float's bits.
#define PUN(name, From, To) INLINE To name(From x) { union { From a; To b; } u = {x}; return u.b; }
PUN(Ff16, u16, f16) PUN(Ff32, u32, f32) PUN(Ff64, u64, f64)
PUN(Bf16, f16, u16) PUN(Bf32, f32, u32) PUN(Bf64, f64, u64)
INLINE f32 flush(f32 x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }
INLINE u64 aligned(u64 a, int n) {
  if (__builtin_expect(a & (n - 1), 0)) e_die("misaligned address");
  return a;
}
INLINE u32 prmt(u32 a, u32 b, u32 c) {
  u64 v = (u64)b << 32 | a;
  u32 r = 0;
  for (int i = 0; i < 4; i++) {
    int s = c >> 4 * i & 15;
    u32 x = v >> 8 * (s & 7) & 255;
    if (s & 8) x = x & 128 ? 255 : 0;
    r |= x << 8 * i;
  }
  return r;
}
"""
SPECIAL = {
    f"%{n}.{a}": f"SR[{3 * i + j}]"
    for i, n in enumerate(("tid", "ntid", "ctaid", "nctaid"))
    for j, a in enumerate("xyz")
} | {
    "%laneid": "LANE",
    "WARP_SZ": "32",
    "%lanemask_lt": "((1u<<LANE)-1)",
    "%lanemask_le": "((2u<<LANE)-1)",
    "%lanemask_ge": "(~((1u<<LANE)-1))",
    "%lanemask_gt": "(~((2u<<LANE)-1))",
}
TYPE = re.compile(r"[usbf](8|16|32|64)$|pred$")


def c_name(n):
    """Return the C name of a PTX name."""
    return "v_" + re.sub(r"\W", "_", n.replace("%", "R"))


def expand(r):
    """Turn %r<3> into %r0, %r1 and %r2."""
    k = re.match(r"(.*)<(\d+)>", r)
    return [f"{k[1]}{i}" for i in range(int(k[2]))] if k else [r]


def c_type(t):
    """Return the C type of a PTX type."""
    return "u32" if t == "pred" else "u" + t[1:] if t[0] == "b" else t


def translate(ptx):
    """Return a module's C, and whether its threads must run as fibers."""
    ptx = re.sub(r"//.*", "", ptx)
    ptx = re.sub(r"^\s*\.(version|target|address_size|file|loc|pragma)\b.*$", "", ptx, flags=re.M)
    out, shared, top = [PRELUDE], {}, [0]  # C so far; offsets in shared memory, and its end

    def raw(o):
        """Return C for an operand's bits."""
        if o in SPECIAL:
            return SPECIAL[o]
        if o[0] == "!":
            return f"(!{raw(o[1:])})"
        if m := re.fullmatch(r"0[fFdD]([0-9A-Fa-f]{8,16})", o):
            return f"0x{m[1]}ul"
        if re.fullmatch(r"-?(0x[0-9a-fA-F]+|\d+)U?", o):
            return f"{int(o.rstrip('U'), 0) % 2**64}ul"
        if "+" in o:
            a, b = o.split("+", 1)
            return f"({raw(a.strip())}+{raw(b.strip())})"
        if o in shared:
            return str(shared[o])
        return f"((u64){c_name(o)})"

    def read(o, t, ftz=False):
        """Return C for an operand as type `t`."""
        if t[0] == "f":
            if t == "f32" and o[:2] in ("0d", "0D"):
                return f"((f32)Ff64({raw(o)}))"
            return f"flush(Ff32({raw(o)}))" if ftz and t == "f32" else f"F{t}({raw(o)})"
        return f"(!!{raw(o)})" if t == "pred" else f"(({c_type(t)}){raw(o)})"

    def write(o, t, e, ftz=False):
        """Return C that stores expression `e`, of type `t`, in register `o`."""
        if o == "_":
            return ""
        if t[0] == "f":
            return f"{c_name(o)}=B{t}({'flush' if ftz and t == 'f32' else ''}({e}));"
        return f"{c_name(o)}=({c_type(t)})({e});"

    def variable(s):
        """Return C for a declaration. A shared variable only gets an offset."""
        m = re.search(
            r"\.(shared|global|const|local|param)\s+(?:\.align\s+(\d+)\s+)?(?:\.v\d\s+)?\.(\w+)\s+([\w$%]+)\s*(?:\[(\d*)\])?\s*(?:=\s*(.*))?",
            s,
            re.S,
        )
        space, _, t, name, n, init = m.groups()
        size = int(t[1:]) // 8 * int(n or 1)
        if space == "shared":
            if n == "":
                shared[name] = 49152
            else:
                shared[name] = top[0] = -(-top[0] // 16) * 16
                top[0] += size
            return ""
        init = (
            "={"
            + ",".join(
                raw(re.sub(r"generic\((.*)\)", r"\1", v.strip()))
                for v in init.strip("{} \n").split(",")
            )
            + "}"
            if init
            else ""
        )
        return f"{'static ' if space in ('global', 'const') else ''}u{t[1:]} {c_name(name)}[{n or 1}] __attribute__((aligned(16))){init};"

    def instruction(s):
        """Return C for one instruction, or raise if it is unknown."""
        name, _, rest = re.sub(r"\s+", " ", s).partition(" ")
        op, *mods = name.split(".")
        mods = [m.split("::")[0] for m in mods]
        if op == "call":
            m = re.fullmatch(r"\s*(?:\((.*?)\)\s*,)?\s*([\w$]+)\s*(?:,\s*\((.*)\))?\s*", rest)
            if m[2] in ("__assertfail", "vprintf"):
                return f'e_die("{m[2]}");'
            return f"{c_name(m[2])}((void*[]){{{','.join(c_name(a.strip()) for a in f'{m[1] or str()},{m[3] or str()}'.split(',') if a.strip()) or 0}}});"
        a = [x.strip() for x in re.findall(r"\{[^}]*\}|\[[^\]]*\]|[^,\s][^,]*", rest)]
        types = [m for m in mods if TYPE.match(m)]
        t = types[-1] if types else None
        z = "ftz" in mods
        bits = int(t[1:]) if t and t != "pred" else 32
        is_float = bool(t) and t[0] == "f"
        F = "f" if t == "f32" else ""

        def arg(i, ty=None):
            return read(a[i], ty or t, z)

        def result(e, ty=None):
            return write(a[0], ty or t, e, z)

        def elements(o):
            return [x.strip() for x in o.strip("{}").split(",")]

        def address(o, n):
            e = raw(o[1:-1].strip())
            return f"aligned({f'(u64)SH+(u32){e}' if 'shared' in mods else e},{n})"

        # Control
        if op == "bra":
            return f"goto {c_name(a[0])};"
        if op in ("ret", "exit"):
            return "goto done;"
        if op == "trap":
            return 'e_die("trap");'
        if op in ("bar", "barrier"):
            if "red" in mods:
                raise KeyError(name)
            return f"e_wsync({raw(a[0])});" if "warp" in mods else "e_bar();"
        if op in ("membar", "fence", "griddepcontrol", "prefetch"):
            return ";"

        # Memory. Threads take turns, so atomics are plain.
        if op in ("ld", "ldu", "st"):
            regs = elements(a[op == "st"])
            n = bits // 8 * len(regs)
            T = ("s" if t[0] == "s" else "u") + str(bits)
            body = "".join(
                f"p[{i}]={raw(r)};" if op == "st" else f"{c_name(r)}=p[{i}];"
                for i, r in enumerate(regs)
                if r != "_"
            )
            return f"{{{T}*p=({T}*){address(a[op != 'st'], 1 if 'param' in mods else n)};{body}}}"
        if op in ("atom", "red"):
            if op == "red":
                a.insert(0, "_")
            k = next(
                m
                for m in mods
                if m in ("add", "min", "max", "and", "or", "xor", "exch", "cas", "inc")
            )
            x = arg(2)
            new = {
                "add": f"o+{x}",
                "min": f"o<{x}?o:{x}",
                "max": f"o>{x}?o:{x}",
                "and": f"o&{x}",
                "or": f"o|{x}",
                "xor": f"o^{x}",
                "exch": x,
                "inc": f"o>={x}?0:o+1",
            }.get(k) or f"o=={x}?{arg(3)}:o"
            return f"{{{c_type(t)}*p=({c_type(t)}*){address(a[1], bits // 8)},o=*p;*p={new};{result('o')}}}"

        # Moves and conversions
        if op == "mov":
            if a[1][0] == "{":
                p = elements(a[1])
                w = bits // len(p)
                return f"{c_name(a[0])}={'|'.join(f'(u64)(u{w}){raw(x)}<<{w * i}' for i, x in enumerate(p))};"
            if a[0][0] == "{":
                p = elements(a[0])
                w = bits // len(p)
                return (
                    f"{{u64 x={raw(a[1])};"
                    + "".join(
                        f"{c_name(x)}=(u{w})(x>>{w * i});" for i, x in enumerate(p) if x != "_"
                    )
                    + "}"
                )
            return result(arg(1)) if t == "pred" else f"{c_name(a[0])}={raw(a[1])};"
        if op == "cvta":
            return result(
                arg(1)
                + ("" if "shared" not in mods else "-(u64)SH" if "to" in mods else "+(u64)SH")
            )
        if op == "cvt":
            d, src = types
            e = arg(1)
            if r := {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}.get(
                next((m for m in mods if re.fullmatch("r[nzmp]i", m)), 0)
            ):
                e = f"__builtin_{r}((f64){e})"
            if d[0] != "f" and (src[0] == "f" or "sat" in mods):
                n = int(d[1:])
                lo, hi = (-(2 ** (n - 1)), 2 ** (n - 1) - 1) if d[0] == "s" else (0, 2**n - 1)
                return (
                    f"{{f64 x={e};"
                    + result(
                        f"x!=x?0:x<={lo}.0?({d}){lo % 2**64}ul:x>={hi}.0?({d}){hi}ul:({d})x", d
                    )
                    + "}"
                )
            if "sat" in mods:
                e = f"__builtin_fmin(__builtin_fmax({e},0),1)"
            if d[0] == "f" and {"rz", "rm", "rp"} & set(mods):
                return directed(f"long double x={e};", d, mods, result)
            return result(f"({d}){e}", d)

        # Comparisons
        if op in ("setp", "set"):
            k = mods[0]
            x, y = arg(1), arg(2)
            sym = {
                "eq": "==",
                "ne": "!=",
                "lt": "<",
                "le": "<=",
                "gt": ">",
                "ge": ">=",
                "lo": "<",
                "ls": "<=",
                "hi": ">",
                "hs": ">=",
            }
            nan = f"__builtin_isunordered({x},{y})"
            e = (
                nan
                if k == "nan"
                else "!" + nan
                if k == "num"
                else f"({nan}||{x}{sym[k[:2]]}{y})"
                if len(k) == 3
                else f"(!{nan}&&{x}!={y})"
                if is_float and k == "ne"
                else f"({x}{sym[k]}{y})"
            )
            j = {"and": "&", "or": "|", "xor": "^"}.get(mods[1])
            tail = j + arg(3, "pred") if j else ""
            if op == "set":
                return result(f"({e}{tail})?{1 if types[0][0] == 'f' else -1}:0", types[0])
            return (
                f"{{u32 c={e};"
                + "".join(
                    write(p.strip(), "pred", f"({n}c){tail}")
                    for p, n in zip(a[0].split("|"), ("", "!"), strict=False)
                )
                + "}"
            )
        if op == "selp":
            return f"{c_name(a[0])}={raw(a[3])}?{raw(a[1])}:{raw(a[2])};"

        # Warps
        if op == "shfl":
            d, *p = a[0].split("|")
            return f"{{int p;{c_name(d.strip())}=e_shfl({['up', 'down', 'bfly', 'idx'].index(mods[1])},{','.join(map(raw, a[1:]))},&p);{c_name(p[0].strip()) + '=p;' if p else ''}}}"
        if op == "vote":
            return result(
                {
                    "ballot": f"e_ballot({raw(a[1])},{raw(a[2])})",
                    "any": f"!!e_ballot({raw(a[1])},{raw(a[2])})",
                    "all": f"!e_ballot(!{raw(a[1])},{raw(a[2])})",
                }[mods[1]]
            )
        if op == "redux":
            return result(
                f"e_redux({ {'add': 0, 'min': 1 + 2 * (t[0] == 's'), 'max': 2 + 2 * (t[0] == 's'), 'and': 5, 'or': 6, 'xor': 7}[mods[1]] },{arg(1)},{raw(a[2])})"
            )

        # Floating point. Approximate instructions are computed exactly.
        if op == "testp":
            return result(
                {
                    "finite": "__builtin_isfinite",
                    "infinite": "!!__builtin_isinf",
                    "notanumber": "__builtin_isnan",
                    "number": "!__builtin_isnan",
                }[mods[0]]
                + f"({arg(1)})",
                "pred",
            )
        if is_float:
            x = arg(1)
            y = arg(2) if len(a) > 2 else ""
            w = arg(3) if len(a) > 3 else ""
            if {"rz", "rm", "rp"} & set(mods):
                return directed(
                    "__float128 x=(__float128)"
                    + {
                        "add": f"{x}+{y}",
                        "sub": f"{x}-{y}",
                        "mul": f"{x}*{y}",
                        "fma": f"{x}*{y}+{w}",
                        "div": f"{x}/{y}",
                    }[op]
                    + ";",
                    t,
                    mods,
                    result,
                )
            e = (
                {
                    "add": f"{x}+{y}",
                    "sub": f"{x}-{y}",
                    "mul": f"{x}*{y}",
                    "div": f"{x}/{y}",
                    "fma": f"__builtin_fma{F}({x},{y},{w})",
                    "mad": f"__builtin_fma{F}({x},{y},{w})",
                    "neg": f"-{x}",
                    "abs": f"__builtin_fabs{F}({x})",
                    "rcp": f"1/{x}",
                    "rsqrt": f"1/__builtin_sqrt({x})",
                    "copysign": f"__builtin_copysign{F}({y},{x})",
                    "min": f"__builtin_fmin{F}({x},{y})",
                    "max": f"__builtin_fmax{F}({x},{y})",
                }.get(op)
                or f"__builtin_{ {'sqrt': 'sqrt', 'ex2': 'exp2', 'lg2': 'log2', 'sin': 'sin', 'cos': 'cos', 'tanh': 'tanh'}[op] }{F}({x})"
            )
            if "NaN" in mods:
                e = f'__builtin_isunordered({x},{y})?__builtin_nan(""):{e}'
            return result(f"__builtin_fmin(__builtin_fmax({e},0),1)" if "sat" in mods else e)

        # Integers and bits. cf is the carry flag.
        x = arg(1)
        y = arg(2) if len(a) > 2 else ""
        wide = c_type(t)[0] + str(2 * bits)
        if op in ("mul", "mad", "madc", "addc", "subc", "add", "sub") and (
            "cc" in mods or op[-1] == "c"
        ):
            U = f"(u{bits})"
            c = "cf" if op[-1] == "c" else "0"
            e = (
                f"(u128){U}{x}{'+' if op[0] == 'a' else '-'}{U}{y}{'+' if op[0] == 'a' else '-'}{c}"
                if op[0] != "m"
                else f"(u128){U}(({wide}){x}*{y}>>{bits if 'hi' in mods else 0})+{U}{arg(3)}+{c}"
            )
            return (
                f"{{u128 x={e};{result('x')}"
                + (f"cf=(x>>{bits})!=0;" if "cc" in mods else "")
                + "}"
            )
        if op in ("mul", "mad"):
            d = wide if "wide" in mods else t
            return result(
                (
                    f"({wide}){x}*{y}"
                    if "wide" in mods
                    else f"(({wide}){x}*{y}>>{bits})"
                    if "hi" in mods
                    else f"{x}*{y}"
                )
                + (f"+{arg(3, d)}" if op == "mad" else ""),
                d,
            )
        if op in ("shl", "shr"):
            n = arg(2, "u32")
            return result(
                f"{n}>={bits}?{f'{x}>>{bits - 1}' if op == 'shr' and t[0] == 's' else 0}:{x}{'<<' if op == 'shl' else '>>'}{n}"
            )
        if op == "shf":
            n = f"({arg(3)}&31)" if "wrap" in mods else f"({arg(3)}>32?32:{arg(3)})"
            v = f"((u64){y}<<32|{x})"
            return result(f"{v}<<{n}>>32" if "l" in mods else f"{v}>>{n}")
        if op == "bfe":
            p, n = arg(2, "u8"), arg(3, "u8")
            return result(f"!{n}?0:({c_type(t)[0]}128)((u128)({x}>>{p})<<(128-{n}))>>(128-{n})")
        if op == "bfi":
            m = f"((((u128)1<<{arg(4, 'u8')})-1)<<{arg(3, 'u8')})"
            return result(f"{y}&~{m}|(u128){x}<<{arg(3, 'u8')}&{m}")
        if op == "prmt":
            return result(f"prmt({x},{y},{arg(3)})")
        if op == "clz":
            return result(f"{x}?__builtin_clzl({x})-{64 - bits}:{bits}", "u32")
        if op == "bfind":
            return result(
                f"{x}?"
                + (
                    f"__builtin_clzl({x})-{64 - bits}"
                    if "shiftamt" in mods
                    else f"63-__builtin_clzl({x})"
                )
                + ":-1",
                "u32",
            )
        if op == "popc":
            return result(f"__builtin_popcountl({x})", "u32")
        if op == "not":
            return result(("!" if t == "pred" else "~") + x)
        if op == "lop3":
            return result(
                "|".join(
                    ["0"]
                    + [
                        f"{'' if i & 4 else '~'}{x}&{'' if i & 2 else '~'}{y}&{'' if i & 1 else '~'}{arg(3)}"
                        for i in range(8)
                        if int(a[4], 0) >> i & 1
                    ]
                )
            )
        if "relu" in mods:
            return result(f"__builtin_fmax(0,{x}{'<' if op == 'min' else '>'}{y}?{x}:{y})")
        return result(
            {
                "add": f"{x}+{y}",
                "sub": f"{x}-{y}",
                "div": f"{y}?{x}/{y}:-1",
                "rem": f"{y}?{x}%{y}:{x}",
                "and": f"{x}&{y}",
                "or": f"{x}|{y}",
                "xor": f"{x}^{y}",
                "neg": f"-{x}",
                "abs": f"{x}<0?-{x}:{x}",
                "min": f"{x}<{y}?{x}:{y}",
                "max": f"{x}>{y}?{x}:{y}",
            }[op]
        )

    def directed(decl, t, mods, result):
        """Round the exact `x` that `decl` declares up, down or towards zero."""
        F = "f" if t == "f32" else ""
        down = "1" if "rm" in mods else "0" if "rp" in mods else "x>0"
        return f"{{{decl}{t} r=x;if(({down})?r>x:r<x)r=__builtin_nextafter{F}(r,({down})?-1./0:1./0);{result('r', t)}}}"

    def function(head, body):
        """Return C for a kernel or device function; its parameters come as pointers."""
        names = re.findall(r"\.param\s+(?:\.\w+\s+|\d+\s+)*([\w$]+)", head)
        name = re.search(r"\.(?:entry|func)\s*(?:\([^)]*\))?\s*([\w$]+)", head)[1]
        if body is None:
            return f"void {c_name(name)}(void**);"
        used = set(re.findall(r"%?[\w$]+", body))
        code = [f"void {c_name(name)}(void**P){{u64 cf=0;"] + [
            f"void*{c_name(n)}=P[{i}];" for i, n in enumerate(names)
        ]
        at = 0
        token = re.compile(r"\s*(?:([{}])|([\w$]+):(?!:)|([^;]+);)")
        while m := token.match(body, at):
            at = m.end()
            if m[1]:
                code.append(m[1])
                continue
            if m[2]:
                code.append(c_name(m[2]) + ":;")
                continue
            s = m[3].strip()
            if s.startswith(".reg"):
                t, regs = re.match(r"\.reg\s*\.(\w+)\s+(.*)", s, re.S).groups()
                regs = [r.strip() for r in regs.split(",")]
                regs = [x for r in regs for x in expand(r) if x in used]
                if regs:
                    code.append(
                        f"u{32 if t in ('pred', 'f16x2') else t[1:]} {','.join(map(c_name, regs))};"
                    )
            elif s[0] == ".":
                code.append(variable(s))
            else:
                guard = re.match(r"@(!?[%\w]+)\s+", s)
                s = s[guard.end() :] if guard else s
                try:
                    c = instruction(s)
                except Exception as e:
                    raise NotImplementedError(
                        f"mockgpu: no translation of `{s}`; see the top of ptx_to_c.py"
                    ) from e
                code.append(f"if({raw(guard[1])}){{{c}}}" if guard else c)
        return "\n".join(code) + "\ndone:;}"

    at = 0
    while m := re.compile(r"\s*([^;{=]+)([;{=])").match(ptx, at):
        at = m.end()
        if m[2] == "=":
            end = ptx.index(";", at)
            out.append(variable(m[1] + "=" + ptx[at:end]))
            at = end + 1
        elif m[2] == ";":
            out.append(
                function(m[1], None) if re.search(r"\.(func|entry)", m[1]) else variable(m[1])
            )
        else:
            depth = 1
            for b in re.compile("[{}]").finditer(ptx, at):
                depth += 1 if b[0] == "{" else -1
                if not depth:
                    break
            out.append(function(m[1], ptx[at : b.start()]))
            at = b.end()
    return "\n".join(out), bool(re.search(r"\b(bar|barrier|shfl|vote|redux)\.", ptx))
