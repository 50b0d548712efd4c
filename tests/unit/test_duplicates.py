import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamrec.catalog.duplicates import StoryIndex

RIVERS = "Why our rivers are drying up"
FLOOD = "flood warning issued as river levels rise"


def links(index, keys):
    positions, others = index.copies(np.array(keys, np.uint64))
    assert (positions.dtype, others.dtype) == (np.int64, np.uint64)
    return [(keys[at], other) for at, other in zip(positions, others.tolist(), strict=True)]


def joined(*titles):
    index = StoryIndex()
    keys = [index.add(title) for title in titles]
    return len(set(keys)) < len(keys) or bool(links(index, keys))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Mayor’s 2027 budget fails", "Mayor&#8217;s 2027 budget fails"),
        ("Mayor’s 2027 budget fails", "MAYOR'S 2027 BUDGET FAILS!"),
        ("Crédit refusé à Orléans", unicodedata.normalize("NFD", "Crédit refusé à Orléans")),
        ("U.S. to cut 1,000 e-mail jobs", "US to cut 1000 email jobs"),
        ("ＮＨＫ、２０２７年予算", "NHK 2027年予算"),
        ("İstanbul'da kış fırtınası", "İSTANBUL'DA KIŞ FIRTINASI"),
        ("Σεισμός στην Κρήτη", "ΣΕΙΣΜΟΣ ΣΤΗΝ ΚΡΗΤΗ"),
        ("مقتل ٣ أشخاص", "مَقتل 3 أشخـاص"),
        ("بانک مرکزی نرخ را تغییر داد", "بانك مركزي نرخ را تغيير داد"),
        ("أزمة إمدادات في المدينة", "ازمه امدادات فى المدينه"),
        ("Учёные нашли ещё одну планету", "Ученые нашли еще одну планету"),
        ("Ședință în țară", "Şedinţă în ţară"),
        ("髙橋氏が宮﨑へ", "高橋氏が宮崎へ"),
        ("ज़मीन पर पाँच", "जमीन पर पांच"),
        ("น้ำท่วม\u200bเชียงใหม่", "น้ำท่วมเชียงใหม่"),
    ],
)
def test_one_text_has_one_key_however_it_is_written(one, other):
    assert StoryIndex().add(one) == StoryIndex().add(other) != 0


def test_a_key_is_the_same_in_every_process():
    assert StoryIndex().add(RIVERS) == 0x39CDF2B857A124B7


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (RIVERS, f"Opinion | {RIVERS} - The Valley Courier"),
        (RIVERS, f"Environment | {RIVERS} | Valley Voice"),
        (RIVERS, f"The long read: {RIVERS}"),
        (RIVERS, f"[Video] {RIVERS} (Reuters)"),
        (f"Opinion | {RIVERS}", f"{RIVERS} - The Valley Courier"),
        (f"{RIVERS} | BBC News", f"{RIVERS} — The Valley Courier"),
        (f"WATCH: {RIVERS}", f"REFILE-UPDATE 2-{RIVERS}"),
        (f"UPDATE 1-Leeds: {FLOOD}", f"Leeds: {FLOOD} - live updates"),
        ("Bank holds rates steady", "BANK HOLDS RATES STEADY, again"),
        ("日本銀行、政策金利を据え置き", "日本銀行が政策金利を据え置き"),
        ("日本銀行、政策金利を据え置き", "【速報】日本銀行、政策金利を据え置き：朝日新聞"),
        ("央行宣布下调存款准备金率", "快讯：央行宣布下调存款准备金率-新华网"),
        ("นายกรัฐมนตรีตรวจน้ำท่วมเชียงใหม่", "ด่วน: นายกรัฐมนตรีตรวจน้ำท่วมเชียงใหม่ | ไทยรัฐ"),
        ("दिल्ली में भारी बारिश की चेतावनी", "वीडियो: दिल्ली में भारी बारिश की चेतावनी"),
        ("البنك المركزي يثبت أسعار الفائدة", "عاجل | البنك المركزي يثبت أسعار الفائدة"),
    ],
)
def test_a_headline_under_a_label_is_the_same_story(one, other):
    assert joined(one, other) and joined(other, one)


@pytest.mark.parametrize(
    "titles",
    [
        [f"Flood warning issued for {town} as river levels rise" for town in ("Leeds", "York")],
        [f"{town}: {FLOOD}" for town in ("Leeds", "York")],
        [f"{FLOOD} - {town}" for town in ("Leeds", "York")],
        [f"Minister will {word} resign over the budget vote" for word in ("", "not", "never")],
        ["Leeds beat York in the final", "York beat Leeds in the final"],
        [f"Inflation hits {rate} in May" for rate in ("15%", "1.5%", "-15%", "15", "$15", "£15")],
        [RIVERS, f"{RIVERS} (part 2)", f"Part 3: {RIVERS}", f"{RIVERS}: a reply"],
        ["Live", "Live: storm hits the coast", "Live: rates rise again", "WATCH: Live"],
        ["Photo of the day", "Orinda sunrise: photo of the day"],
        ["Leeds v York - team news", "Leeds v York - kick-off times", "Leeds V York: Injury News"],
        ["Opinion: Ukraine war", "Live: Ukraine war"],
        ["The Sydney Morning Herald", "Storm hits - The Sydney Morning Herald"],
        ["The Valley Courier", "The Valley Courier - Good news", "The Valley Courier | Bad news"],
        ["Le Courrier de la Vallée", "Taux stables | Le Courrier de la Vallée"],
        [
            "นายกรัฐมนตรีเดินทางไปตรวจสถานการณ์น้ำท่วมที่จังหวัดเชียงใหม่",
            "นายกรัฐมนตรีเดินทางไปตรวจสถานการณ์น้ำท่วมที่จังหวัดเชียงราย",
            "รัฐมนตรีพาณิชย์เดินทางไปเปิดงานมหกรรมสินค้าที่จังหวัดนครสวรรค์",
        ],
        ["ราคาข้าวขึ้น", "ราคาข่าวขึ้น"],
        ["央行宣布下调存款准备金率", "央行宣布上调存款准备金率", "央行宣布不下调存款准备金率"],
        ["日本銀行が政策金利を引き上げ", "日本銀行が政策金利を引き下げ"],
        ["टीम की हार पर बोले कप्तान", "टीम की हीर पर बोले कप्तान"],
        ["البنك المركزي يرفع أسعار الفائدة", "البنك المركزي يخفض أسعار الفائدة"],
    ],
)
def test_different_stories_are_never_joined(titles):
    assert not joined(*titles)


def test_words_that_many_headlines_share_join_nothing():
    towns = [a + b for a in "abcdefghij" for b in "klmnopqrst"]
    assert not joined(FLOOD, *(f"{town}: {FLOOD}" for town in towns))


def test_a_title_with_no_letter_or_digit_has_no_key():
    index = StoryIndex()
    assert [index.add(title) for title in ("", "…!", "🔥🔥", "$%")] == [0] * 4
    index.remove("…!")
    assert links(index, [0, 7]) == []


def test_a_copy_stays_until_its_last_title_is_removed():
    index = StoryIndex()
    plain, labelled = index.add(RIVERS), index.add(f"WATCH: {RIVERS}")
    index.add(RIVERS.upper())
    index.remove(RIVERS)
    assert links(index, [plain, labelled]) == [(plain, labelled), (labelled, plain)]
    index.remove(RIVERS.upper())
    assert links(index, [plain, labelled]) == []


TITLES = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "WATCH: ", "Watch ", "UPDATE 1-", "Leeds: ", "Leeds "]),
    st.sampled_from([RIVERS, "Live"]),
    st.sampled_from(["", " - The Valley Courier", " (York)", " York"]),
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(TITLES, max_size=15), st.lists(TITLES, max_size=15), st.sampled_from([2, 16]))
def test_copies_are_mutual_and_depend_only_on_what_is_held(kept, passing, most):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streamrec.catalog.duplicates.MAX_VERSIONS", most)
        fresh, used = StoryIndex(), StoryIndex()
        keys = [fresh.add(title) for title in kept]
        for title in passing + kept[::-1]:
            used.add(title)
        for title in passing:
            used.remove(title)
        found = links(fresh, keys)
        assert found == links(used, keys)
        assert set(found) == {(other, one) for one, other in found}
        for title in kept:
            used.remove(title)
        assert not any(vars(used).values())
