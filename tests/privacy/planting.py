"""Made-up secrets, and the ways in which people write them into notebooks."""

import string

# Each is one expression, with @ for the secret. `use` returns 0 whatever it is given.
EXPRESSIONS = [
    'use("@")',
    "use('user', '@', 5432)",
    'use(whatever="@")',
    'use(b"@", r"a\\d@")',
    'use("postgresql://me:@~db.example.org/sales")',
    'use("https://example.org/data/train.csv?sig=@&v=2")',
    'use("https://me:@~example.org/train.csv")',
    'use(headers={"Authorization": "Bearer @"})',
    'use(auth=("me", "@"))',
    'use(f"Server={len([])};Pwd=@;")',
    'use(f"https://example.org/?key=@&day={1+1}&also=@")',
    "use(f\"{use('@')+1} of them\")",
    'use(files={"password": "@"}, env_vars={"PASS": "@"})',
    'use(" ".join(["Bearer", "@"]))',
    'use([one for one in ("@", "x")])',
    'use({}.get("https://example.org/hooks/@"))',
    'use("it\'s " "@")',
    'use("one\\tand \\"@\\"")',
    'use(\n    1,  # was @\n    "x",\n)',
    'use("""first line\n    then @\n    @""")',
    'use(os.environ.get("DB_PASS", "@"))',
    'use({"a": 1}.get("a") == "@")',
    f'use({" " * 40}"{"x y " * 32}@ and so on")',
    f'use({"1, " * 26}"@")',
    f'use({"1, " * 60}"@")',
]
STATEMENTS = [
    'word = "@"',
    'os.environ["SOME_NAME"] = "@"',
    "x = 1  # @",
    "%env NAME=@",
    "%set_env NAME @",
    "!true -u me:@ -H 'X-Key: @' -p@",
    "lines = !true @",
    "%%sh\ntrue @",
    '%time use("@")',
    "%time !true @",
    "%run nothing.py --password @",
    'def connect(key="@"):\n    return use("@")',
]


def secret(random, *, kind=None):
    """A token, or a password that no test of its shape could tell from a column's name."""
    kind = kind or random.choice(["token", "hex", "password"])
    if kind == "password":
        return "".join(random.choice("bdgkmnprstvz") + random.choice("aeiou") for _ in range(6))
    letters = string.hexdigits[:16] if kind == "hex" else string.ascii_letters + string.digits
    return "k7" + "".join(random.choices(letters, k=random.randint(10, 30))) + "3q"


def plant(form, value):
    return form.replace("@", value).replace("~", "@")


def found_in(text, secrets):
    """Half of one is a leak too, as where a line was cut short."""
    return [one for one in secrets if one[:7] in text or one[-7:] in text]
