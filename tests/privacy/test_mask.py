"""What the mask hides and what it leaves readable, with no kernel."""

import ast
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_memwatch.model import Finding, Origin, Remedy
from jupyter_memwatch.privacy.mask import Mask
from jupyter_memwatch.privacy.shapes import HIDDEN
from jupyter_memwatch.report.markup import shorten
from jupyter_memwatch.text import made_by
from tests.privacy.planting import EXPRESSIONS, STATEMENTS, found_in, plant, secret

READABLE = [
    'df = pd.read_csv("data/yellow_tripdata_2023-01.csv", usecols=["fare_amount", "PULocationID"])',
    'X = np.load(f"shards/part-{index}.npy", mmap_mode="r").astype("float32")',
    'out = df.groupby("customer_id")["Total Price"].agg("median").rename("typical")',
    'both = a.merge(b, on="order_id", how="left").drop(columns=["notes", "ZIP"])',
    'features = ["age", "income", "city"]',
    'df = pd.read_parquet("s3://bucket/sales/2024/all.parquet")',
    'model.compile(optimizer="adam", loss="sparse_categorical_crossentropy", metrics=["accuracy"])',
    'model = AutoModel.from_pretrained("bert-base-uncased").to("cuda:0")',
    'wide = df.rename(columns={"größe": "height"}).loc[:, "height"]',
    'for col in ["V258", "1stFlrSF"]: print(df[col].max())  # one at a time',
    'X = np.load("cifar100/year=2024/resnet152_features.npy")',
    'genes = pd.read_csv("C:/Sales & Marketing/GSE123456_counts.csv")',
    "sentinel2L2AImageCollection = Wav2Vec2ForSequenceClassification()",
    "y = X @ w.T % 7 != x",
    "%memwatch float32 splits['train set']",
    "%matplotlib inline",
    "%pip install torch==2.4",
    "!nvidia-smi",
]


def masked(source):
    return Mask().hide_record(Origin(1, None, 1, source)).source


@pytest.mark.parametrize("line", READABLE)
def test_ordinary_code_stays_as_it_is(line):
    assert masked(line) == line


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('db = connect("me", "swordfish")  # or hunter2', f'db = connect("me", "{HIDDEN}")  # {HIDDEN}'),
        ('import postgres; f(password="postgres")', f'import postgres; f(password="{HIDDEN}")'),
        ("x = 1  # the password is swordfish", f"x = 1  # {HIDDEN}"),
        ("%env HF_TOKEN=abc def", f"%env HF_TOKEN={HIDDEN}"),
        ("env HF_TOKEN=swordfish", f"env HF_TOKEN={HIDDEN}"),
        ("!curl -u me:swordfish -o train.csv", f"!curl -u {HIDDEN} -o train.csv"),
        ('np.load("/tmp/x8fk2m9qp/train.npy")', f'np.load("{HIDDEN}/train.npy")'),
        ('rows = users["jane.doe@example.org"]', f'rows = users["{HIDDEN}"]'),
        ('rows = df[df.user == "swordfish"]', f'rows = df[df.user == "{HIDDEN}"]'),
        ('key = "cut off before its e', f'key = "{HIDDEN}'),
        ("hf_Qx81LmZp0vTn47RsKd92WbYe", HIDDEN),
    ],
)
def test_what_is_hidden(line, expected):
    assert masked(line) == expected


@settings(max_examples=600)
@given(st.sampled_from([*EXPRESSIONS, *STATEMENTS]), st.integers(), st.integers(1, 250))
def test_no_way_of_quoting_a_cell_shows_its_secret(form, seed, width):
    value = secret(Random(seed))
    source, mask = plant(form, value), Mask()
    mask.learn(source)
    lines = [line.strip() for line in source.split("\n")]
    quotes = [source, *(line[:width] for line in lines), *(shorten(line, width) for line in lines)]
    if form in EXPRESSIONS:
        joined = " ".join(lines)
        quotes += [ast.unparse(ast.parse(source)), f"{joined[:width]}. It shares that memory."]
        quotes.append(f"X is float64, {made_by(Origin(1, None, 1, joined))}. It can't be converted.")
    assert not found_in("\n".join(map(mask.hide, quotes)), [value])


@given(st.text(alphabet="\"'\\{}[]()#!%=:,.\n abfr1", max_size=60))
def test_any_text_can_be_read_and_each_change_is_marked(text):
    assert masked(text) == text or HIDDEN in masked(text)


def test_our_own_words_and_code_are_left_alone():
    mask = Mask()
    mask.learn('X = load("swordfish")  # see: raw.txt\nprint("mixed results, and so on")')
    origin = Origin(1, None, 1, 'X = load("swordfish")  # see: raw.txt')
    code = (
        'os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"  # the first line\nf("mixed_float16")'
    )
    message = f'X is float64, {made_by(origin)}. It can\'t be converted (the "digits" test).'
    found = mask.hide_record(
        Finding(id="a", kind="float64", message=message, remedies=(Remedy("Do:", code),))
    )
    assert found.message == message.replace("swordfish", HIDDEN).replace("see: raw.txt", HIDDEN)
    assert found.remedies[0].code == code


def test_a_column_is_shown_unless_it_looks_like_a_value_from_the_data():
    ordinary = ["price", "EXT_SOURCE_1", "TransactionAmt", "totalbasementsquarefeet", "sales_2019_2020"]
    ordinary += ["2024-01-31", "20240131", "PULocationID", "recall@10", "V339"]
    private = ["4111111111111111", "+1 555-123-4567", "jane.doe@example.org", "sk-k7Qx81LmZp0vTn"]
    mask = Mask()
    for label in ordinary + private:
        mask.learn_label(label)
    for form in ("The values of {} stay.", "df[['{}']]", '{{"{}": "float32"}}'):
        shown = [mask.hide(form.format(label)) for label in ordinary + private]
        assert shown == [*map(form.format, ordinary), *[form.format(HIDDEN)] * len(private)]


def test_a_key_is_shown_only_if_the_source_has_it_as_a_name():
    mask = Mask()
    mask.learn("parts = {'before': a}\nfor split in ['north', 'south']: parts[split] = f(split)")
    keys = ["before", "south", 7, "janedoe", 48213377, ("jane", 1), b"janedoe"]
    for key in keys:
        mask.learn_key(repr(key))
    names = [f"parts[{key!r}]" for key in keys]
    assert list(map(mask.hide, names)) == [*names[:3], *[f"parts[{HIDDEN}]"] * 4]
    findings = mask.hide_record(tuple(Finding(id=name, kind="float64", message="") for name in names))
    assert len({one.id for one in findings}) == len(keys)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Unable to allocate 7.45 GiB for an array with shape (1000000000,) and data type float64", None),
        ("'price'", None),
        ("accuracy 0.9312, loss 1.5e-05 at 2024-01-31T10:00", None),
        ("login failed: correcthorse", f"login failed: {HIDDEN}"),
        ("rejected hunter2 for jane.doe@example.org", f"rejected {HIDDEN} for {HIDDEN}"),
        ("can't reach mysql://me:open/sesame@db/x now", f"can't reach mysql://{HIDDEN}@db/x now"),
        ("403 for https://example.org/a?key=sesame", f"403 for https://example.org/a?{HIDDEN}"),
        ("bad config: password=sesame", f"bad config: password={HIDDEN}"),
    ],
)
def test_what_the_users_code_printed_or_raised(text, expected):
    mask = Mask()
    mask.learn('word = "correcthorse"\nprint("accuracy", score)')
    assert mask.hide_users_text(text) == (expected or text)
