"""English text normalisation: abbreviations, Roman numerals, web addresses and symbols."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

from valle.text.english_numbers import (
    MONTH,
    STREETS,
    Match,
    Replacement,
    after,
    any_of,
    before,
    full_stop,
    month_name,
    number_words,
    spell_english_numbers,
    table,
)

_TITLES = table(
    "mr=Mister, mrs=Missus, ms=Miz, prof=Professor, mt=Mount, capt=Captain, col=Colonel, "
    "gen=General, lt=Lieutenant, sgt=Sergeant, rev=Reverend, gov=Governor, sen=Senator, "
    "rep=Representative, pres=President, hon=Honorable, fr=Father, maj=Major, adm=Admiral, "
    "cpl=Corporal, pvt=Private, cmdr=Commander, det=Detective, supt=Superintendent, ft=Fort, "
    "atty=Attorney, asst=Assistant, brig=Brigadier, insp=Inspector, amb=Ambassador, mx=Mix, "
    "msgr=Monsignor, messrs=Messers, mme=Madame, mlle=Mademoiselle"
)
_TITLE_OR_STREET = {"Dr": ("Doctor", "Drive"), "St": ("Saint", "Street")}
_CONNECTIVES = table(
    "e.g. e.g=for example, i.e. i.e=that is, vs. vs=versus, approx. approx=approximately, "
    "cf.=compare, viz.=namely, incl.=including, excl.=excluding, esp.=especially, "
    "a.k.a.=also known as, w/=with, w/o=without, b/c=because, and/or=and or, n/a=not applicable, "
    "c/o=care of, misc.=miscellaneous, avg.=average, qty. qty=quantity, pkg.=package, "
    "doz.=dozen, lg.=large, km/h=kilometers per hour, s/he=she or he, wt.=weight, "
    "y/y=year over year, q/q=quarter over quarter, m/m=month over month"
)
# In lower case or capitalised only, since RN, TBH and the like are also names.
_CHAT = table(
    "tmrw tmr=tomorrow, pls plz=please, thx=thanks, ppl=people, bc=because, abt=about, "
    "rn=right now, msg=message, msgs=messages, mtg=meeting, appt=appointment, "
    "wknd=weekend, bday=birthday, "
    "idk=I don't know, imo=in my opinion, tbh=to be honest, btw=by the way, nvm=never mind, "
    "lmk=let me know, omw=on my way, brb=be right back, ur=your, rly=really, srsly=seriously, "
    "fri=Friday, thurs=Thursday, tues=Tuesday, "
    "sry=sorry, tho=though, hrs=hours, mins=minutes, yrs=years, wks=weeks"
)
# As newspapers write them after a town. Several are also words or names.
_STATES = table(
    "Ala=Alabama, Ariz=Arizona, Ark=Arkansas, Calif=California, Colo=Colorado, Conn=Connecticut, "
    "Del=Delaware, Fla=Florida, Ga=Georgia, Ill=Illinois, Ind=Indiana, Kan=Kansas, Ky=Kentucky, "
    "La=Louisiana, Md=Maryland, Mass=Massachusetts, Mich=Michigan, Minn=Minnesota, Mo=Missouri, "
    "Mont=Montana, Neb=Nebraska, Nev=Nevada, Okla=Oklahoma, Ore=Oregon, Pa=Pennsylvania, "
    "Tenn=Tennessee, Tex=Texas, Vt=Vermont, Va=Virginia, Wash=Washington, Wis=Wisconsin, "
    "Wyo=Wyoming"
)
# The full stop of these may also end the sentence.
_ENDINGS = table(
    "etc Etc=et cetera, Jr=Junior, Sr=Senior, Ltd=Limited, Co=Company, Inc=Incorporated, "
    "Corp=Corporation, Bros=Brothers, Ave=Avenue, Rd=Road, Blvd=Boulevard, Ln=Lane, Ct=Court, "
    "Hwy hwy=Highway, Expy=Expressway, Pkwy=Parkway, Pl=Place, Sq=Square, "
    "Dept=Department, dept=department, "
    "Univ=University, Assn=Association, govt=government, Esq=Esquire, al=al, Ph.D=P-H-D, "
    "Calif=California, Fla=Florida, Ariz=Arizona, Okla=Oklahoma"
)
_BEFORE_NUMBERS = table(
    "no=number, nos=numbers, p pg=page, pp=pages, vol=volume, vols=volumes, ch chap=chapter, "
    "fig=figure, figs=figures, eq=equation, sec=section, art=article, para=paragraph, "
    "apt=apartment, ste=suite, rm=room, ext=extension, tel=telephone, c ca=circa, "
    "est=established, op=opus, ver=version, rte=route, max=maximum, min=minimum, ep=episode"
)
_EPISTLES = "Samuel|Kings|Chronicles|Corinthians|Thessalonians|Timothy|Peter|John"
_LIFE_DATES = table("b=born, d=died, r=reigned, fl=flourished")
_WEEKDAYS = table(
    "Mon=Monday, Tue Tues=Tuesday, Wed=Wednesday, Thu Thur Thurs=Thursday, Fri=Friday, "
    "Sat=Saturday, Sun=Sunday"
)
_COMPASS = table(
    "N=North, S=South, E=East, W=West, NE=Northeast, NW=Northwest, SE=Southeast, SW=Southwest"
)
_KEYS = table(
    "Ctrl CTRL=Control, Cmd=Command, Esc=Escape, Fn=Function, PgUp=Page Up, PgDn=Page Down"
)
_SYMBOLS = table(
    "+=plus, @=at, &=and, %=percent, ≤=less than or equal to, ≥=greater than or equal to, "
    "≠=is not equal to, "
    "≈=approximately, ±=plus or minus, ÷=divided by, \u00d7=times, \u2212=minus, →=to, "
    "√=the square root of, ∞=infinity, §=section, §§=sections, ¶=paragraph, ©=copyright"
)
_URL_SYMBOLS = table(".=dot, /=slash, @=at, -=dash, _=underscore, :=colon, ?=question mark, #=hash")
_SUFFIXES = (
    "com|org|net|edu|gov|io|ai|co|uk|de|dev|app|info|ly|txt|pdf|json|ya?ml|csv|html?|xml|exe|zip|"
    "py|js|md|png|jpe?g|docx?|xlsx?|wav|mp[34]|sh|log|cfg|ini|toml|gz"
)

ROMAN = r"(?=[MDCLXVI])M{0,3}(?:C[MD]|D?C{0,3})(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})(?<=[MDCLXVI])"
_ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}
_NUMBERED = (
    r"(?:world war|chapter|part|book|volume|vol\.|act|scene|canto|section|article|title|phase|"
    r"stage|type|class|grade|level|tier|episode|super bowl|table|figure|plate|division|schedule|"
    r"annex|appendix|psalm|vatican|apollo|saturn)s?"
)
_MONARCHS = (
    "Henry|Edward|George|William|Charles|James|Richard|Elizabeth|Mary|Louis|Philip|Philippe|Felipe|"
    "John|Paul|Pius|Leo|Benedict|Gregory|Clement|Innocent|Urban|Boniface|Sixtus|Julius|Alexander|"
    "Nicholas|Peter|Ivan|Catherine|Frederick|Frederik|Wilhelm|Ludwig|Otto|Ferdinand|Francis|Joseph|"
    "Leopold|Albert|Napoleon|Rama|Ramses|Ramesses|Thutmose|Amenhotep|Ptolemy|Cleopatra|Darius|"
    "Xerxes|Cyrus|Constantine|Justinian|Mehmed|Selim|Suleiman|Gustav|Gustaf|Christian|Harald|Olaf|"
    "Margrethe|Isabella|Alfonso|Carlos|Emmanuel|Robert|David|Abdullah|Hassan|Mohammed|Maximilian"
)
_ROYAL_TITLE = r"(?i:King|Queen|Pope|Emperor|Empress|Tsar|Czar|Kaiser|Sultan|Pharaoh|Prince) "


def normalise_english(text: str, american: bool, is_all_capitals: bool = False) -> str:
    """With `american`, 3/4/2020 is March 4, and 105 has no "and"."""
    if _MAY_BE_ROMAN.search(text):
        text = _ROMAN_NUMERAL.sub(_roman_numeral, text)
    if is_all_capitals:
        text = text.lower()
    text = _apply(_word_rules, text)
    if _DIGIT.search(text):
        text = spell_english_numbers(text, american)
    return _apply(_symbol_rules, text) if _SYMBOL.search(text) else text


def roman_value(numeral: str) -> int:
    values = [_ROMAN_VALUES[letter] for letter in numeral.upper()]
    return sum(-a if a < b else a for a, b in zip(values, [*values[1:], 0], strict=True))


_DIGIT = re.compile("[0-9]")
_SYMBOL = re.compile(r"[^A-Za-z ,.?!;:'\"()-]")
_MAY_BE_ROMAN = re.compile(r"[IVXLCM]\b|ii\b|i[vx]\b|\b[ivx]i?\b")
_ROMAN_NUMERAL = re.compile(
    rf"\b(?:{ROMAN}|(?=[ivx])x{{0,3}}(?:i[xv]|v?i{{0,3}}))\b(?<=\w)(?!'[a-rt-z])"
)


def _roman_numeral(match: Match) -> str:
    numeral = match[0]
    if not numeral or numeral in "LCDM" or after(match, r"-(?:ray|Men|\d)|\.[A-Za-z]"):
        return numeral
    value, is_letter = roman_value(numeral), len(numeral) == 1
    if before(match, rf"\b(?i:{_NUMBERED}) "):
        is_clear = not is_letter or before(
            match, r"(?:\w [A-Z]\w+|\.|(?i:chapter|world war|phase)) "
        )
        is_clear |= after(
            match, r"$|[,.:;)]|-[IVX]| (?:of|and|is|in|diabetes|cancer|trial)\b| [A-Z]"
        )
        is_clear |= numeral != "I" and before(match, r"[A-Z]\w+ ")
        return str(value) if is_clear else numeral
    if numeral.islower():
        return str(value) if numeral in ("ii", "iii", "iv", "vii", "viii") else numeral
    if value < 40 and _is_regnal(match):
        return f"the {number_words(value, 'ordinal').title()}"
    if is_letter:
        is_heading = match.string.rstrip(".") == numeral and match.string != "I"
        is_sequel = numeral == "V" and before(match, r"(?:Rocky|Auto|Fantasy|GTA) ")
        return str(value) if (is_heading and numeral != "I") or is_sequel else numeral
    if after(match, r" (?i:century|dynasty|olympiad|corps)\b"):
        return number_words(value, "ordinal")
    if numeral in ("IV", "XX", "XXX"):  # also a drip and placeholders
        is_number = (
            before(match, r"\b(?!An |The )[A-Z]\w+ |[IVX]-") or match.string.rstrip(".") == numeral
        )
        return str(value) if is_number or (match.start() == 0 and after(match, r"\.")) else numeral
    return str(value) if len(numeral) > 3 or not numeral.strip("IVX") else numeral


def _is_regnal(match: Match) -> bool:
    """Whether a numeral is part of a name. In "I told Charles I would go", it is the pronoun."""
    has_title = before(match, rf"{_ROYAL_TITLE}(?:[A-Z]\w+ ){{1,2}}")
    if not has_title and not before(match, rf"\b(?i:{_MONARCHS}) "):
        return match[0] in ("II", "III", "IV") and before(
            match, rf"\b(?:{_MONARCHS}|[A-Z]\.) [A-Z]\w+,? "
        )
    if match[0] != "I":
        return not after(match, r"\. [A-Z][a-z]+") or len(match[0]) > 1 or has_title  # an initial
    if after(match, r"$|[,.;:)]|'s| \(| (?:of|and|in|to|is|has|who|at|on)\b"):
        return True
    is_object = before(match, r"(?i:\b(?:told|tell|promised|asked|assured|to|with|for|said)) \w+ ")
    return not is_object and after(match, r" (?:was|had|became|took|came|led|won|built|\w+ed)\b")


def _title_or_street(match: Match) -> str:
    title, street = _TITLE_OR_STREET[match[1]]
    # A capital that only begins the sentence, as in "Ask Dr. Lee", is no street's name.
    is_named = before(match, r"(?:[^.?!\s]|St\.) [A-Z][A-Za-z']* |\d(?:st|nd|rd|th) ")
    if not after(match, r" [A-Z]"):
        is_named |= before(match, r"\b(?!The )[A-Z][a-z]+ ")
    if is_named and (match[1] == "St" or not after(match, r" [A-Z]")):
        return street + full_stop(match)
    return title + "." * (match[0].endswith(".") and match.end() == match.endpos)


def _ending(match: Match) -> str:
    if match[1] in ("Co", "al") and not match[0].endswith("."):
        return match[0]
    is_name = match[1] in ("Jr", "Sr", "Inc", "Corp", "Bros", "Co", "Dept", "Univ", "Ph.D")
    goes_on = is_name and after(match, r" (?:CEO|Day|Chief|Pictures|Boulevard|Blvd|Ltd|Inc)")
    return _ENDINGS[match[1]] + ("" if goes_on else full_stop(match))


def _state(match: Match) -> str:
    """The state follows a town, as in "in Salem, Ore.", or a party. "Thanks, Pa." has none."""
    is_state = before(match, r"-|\b(?:in|of|from|to|near|at|outside) (?:[A-Z][\w.]* ?){1,3}, ")
    is_state |= before(match, "[A-Z]{3}, ") or after(match, ",| [a-z(]")
    return _STATES[match[1]] + full_stop(match) if is_state else match[0]


def _before_number(match: Match) -> str:
    name = match[1].lower()
    is_unit = name in ("sec", "min", "p", "c") and before(match, r"\d ?")
    is_word = name in ("no", "art", "fig", "max", "chap") and before(
        match, r"\b(?:said|says|answer is|of|a) "
    )
    return match[0] if is_unit or is_word else f"{_BEFORE_NUMBERS[name]} "


def _dotted_initials(match: Match) -> str:
    if match[0] in ("A.M.", "P.M."):
        return match[0]
    ends = after(match, r"[\"')]*$| (?:The|It|He|She|They|We|I|But|In|This|That|A) ")
    return "-".join(match[0][::2]) + "." * (ends and match[0].endswith("."))


def _web_address(match: Match) -> str:
    address = re.sub(r"^https?://", "", match[0]).rstrip("/")
    address = re.sub(r"[./@_:?#-]", lambda m: f" {_URL_SYMBOLS[m[0]]} ", address)
    return re.sub(
        r"\b(?:io|ai|uk|de|edu|us)\b(?<=dot \w\w)|(?<=dot )edu\b",
        lambda m: "-".join(m[0].upper()),
        address,
    )


def _weekdays(match: Match) -> str:
    return " to ".join(_WEEKDAYS[day] for day in match.groups() if day)


def _angle_bracket(match: Match) -> str:
    if match[1] == ">" and before(match, r"[A-Za-z]{3} ") and after(match, " ?[A-Z][a-z]"):
        return ","  # a path through menus
    relation = f"{'less' if match[1] == '<' else 'greater'} than{' or equal to' * bool(match[2])} "
    return f" is {relation}" if before(match, r"(?:\d|\b[A-Za-z]|\)) ?") else f" {relation}"


def _greek_letter(match: Match) -> str:
    return f" {unicodedata.name(match[0]).split()[-1].lower().replace('lamda', 'lambda')} "


# A hint, a pattern and its replacement. To save time, only a text with the hint is searched.
Rules = list[tuple[str, str, Replacement]]


def _word_rules() -> Rules:
    weekday = rf"({any_of(_WEEKDAYS)})"
    chat = any_of({*_CHAT, *map(str.title, _CHAT)} - {"Ur", "Tho", "Rn", "Fri", "Thurs", "Tues"})
    operand = r"(?:\d|\b[A-Za-z]\b|[()])"
    return [
        (
            "[:@]|\\.[a-z]",
            r"(?<![\w.@+-])(?:(?:https?://|www\.)[^\s<>\"()]*[\w/]|[\w.+-]++@\w[\w.-]*\w|"
            rf"(?:[\w-]++\.)+(?:{_SUFFIXES})\b(?:/[\w/.-]*[\w/])?)",
            _web_address,
        ),
        (
            r"\. [a-z]",
            r"\b(?:dr|st|mrs?|ms|prof|mt|capt|col|gen|lt|sgt|rev|gov|sen)\. [a-z]",
            lambda m: m[0] if before(m, r"\d") else m[0].title(),
        ),
        ("St", r"\b(Mount|Fort|Port|Lake) St\b\.?", r"\1 Saint"),
        (
            r"\. ",
            rf"(?<!\d )\b((?i:{any_of(_TITLES)}))\.(?= [A-Z])|(?<=\d )([A-Z][a-z]+)\.(?= [A-Z])",
            _title,
        ),
        ("[Mm][RrSs]", r"\b((?i:mrs?)|Ms(?= [A-Z]))\b\.?", lambda m: _TITLES[m[1].lower()]),
        ("Dr|St", r"\b(Dr|St)\b\.?", _title_or_street),
        (
            r"\..|/|vs|prox|[Qq]ty",
            rf"(?i)(?<![\w/.])(?:{any_of(_CONNECTIVES)})(?![\w/])",
            lambda m: _CONNECTIVES[m[0].lower()],
        ),
        (
            rf"\b(?:{chat})\b",
            rf"(?<![\w./-])(?<!\d )(?:{chat})(?![\w'/-])",
            lambda m: _CHAT[m[0].lower()],
        ),
        (r"[-,] ?[A-Z]\w+\.", rf"(?:(?<=\w, )|(?<=\b[DRI]-))({any_of(_STATES)})\.", _state),
        (" v", r"(?<=[A-Za-z.] )v\.?(?= [A-Z])", "versus"),
        (
            any_of(_ENDINGS.keys() - {"al"}) + r"|al\.",
            rf"\b({any_of(_ENDINGS)})\b(?!-)\.?",
            _ending,
        ),
        (r"\d", rf"(?i)(?<![\w.])({any_of(_BEFORE_NUMBERS)})\. ?(?=\d)", _before_number),
        (r"\d", r"\b(Apt|Ste|Vol|Fig|ext|(?<=\w )No) (?=#?\d)", _before_number),
        (r"\. \d", rf"(?<=[(;])({any_of(_LIFE_DATES)})\.(?= \d{{3}})", lambda m: _LIFE_DATES[m[1]]),
        ("&", r"\b(A[A-Z])(?=&[A-Z]\b)", lambda m: "-".join(m[1])),
        ("&&", "&&", "&"),
        ("&c", r"&c\.", lambda m: f"et cetera{full_stop(m)}"),
        (r"[Ee]st\.", r"\b[Ee]st\.(?= [$£€~])", "estimated"),
        (
            r"\d:\d",
            rf"\b([123]) (?=(?:{_EPISTLES}) \d)",
            lambda m: f"{number_words(int(m[1]), 'ordinal')} ",
        ),
        (r"\(s\)", r"(?<=[a-z])\(s\)", "s"),
        ("M", r"\bM(ax|in)\.(?= [a-z])", r"M\1imum"),
        (
            "#",
            r"(?i)(number |apartment |suite |unit |room )?#(?= ?\d)",
            lambda m: m[1] or " number ",
        ),
        ("[-\u2013]", rf"\b{weekday}\.? ?[-\u2013] ?{weekday}\b", _weekdays),
        (
            any_of(_WEEKDAYS),
            rf"\b((?:on|next|this|last|by|until|till) |(?=Tue|Thur|Fri))"
            rf"{weekday}\b(?! [A-Z][a-z])\.?",
            lambda m: m[1] + _WEEKDAYS[m[2]] + full_stop(m),
        ),
        (r"\d", rf"(?<![Tt]he )\b{weekday}\b\.?(?=,? (?:\d|{MONTH}))", _weekdays),
        (
            "[-\u2013]",
            rf"\b([A-Z][a-z]+day|{MONTH}) ?[-\u2013] ?(?=[A-Z][a-z]+day|{MONTH})",
            r"\1 to ",
        ),
        (
            r"\.",
            r"\b(?:Feb|Apr|Aug|Sept?|Oct|Nov|Dec)\.(?! ?\d)",
            lambda m: month_name(m[0]) + full_stop(m),
        ),
        (
            r"\d",
            rf"(?:(?<=\d )|\b(?=\w\.? \d)|(?<=block of ))({any_of(_COMPASS)})\.?"
            rf"(?= (?:[A-Z\d]\w* ){{1,2}}(?:{STREETS})\b)",
            lambda m: _COMPASS[m[1]],
        ),
        ("[NS][EW]", rf"\b({STREETS}),? ([NS][EW])\b", lambda m: f"{m[1]} {_COMPASS[m[2]]}"),
        (r"\.[A-Z]", r"(?<!\w)(?<!\w\.)[A-Z](?:\.[A-Z])++(?:\.|\b)", _dotted_initials),
        (r"[A-Z]\. ", r"(?<![\w°-])[A-HJ-Z]\.(?= [A-Z])", _initial),
        ("WW", r"\bWW(II?|[12])\b", lambda m: f"World War {len(m[1]) if 'I' in m[1] else m[1]}"),
        (
            "AA",
            r"\b(AAA?)(?= (?:batter|cell|alkaline))",
            lambda m: f"{'double' if m[1] == 'AA' else 'triple'} A",
        ),
        (any_of(_KEYS), rf"\b(?:{any_of(_KEYS)})\b", lambda m: _KEYS[m[0]]),
        ("Del", r"(?<=\+)( ?)Del\b", r"\1Delete"),
        ("#", r"\b([A-G])#", r"\1 sharp"),
        ("[*\u2217]", rf"({operand}) ?[*\u2217] ?(?={operand})|(?<=\w)() \* (?=\w)", r"\1 times "),
        ("/", r"(?<=\d) / (?=\d)", " divided by "),
        ("/", r"\+/-", "±"),
        (">", r" ?[-=]>", " →"),
        ("!=", "!==?", "≠"),
        ("[<>]", r"<([A-Za-z][\w -]{0,40})>(?!\w)", r"\1"),
        ("[<>]", r"(?<![<>])([<>])(=)?(?= ?[\w$£€(-])", _angle_bracket),
        ("~", r"(?<=\d) ?~ ?(?=\d)", " to "),
        ("~", r"~ ?(?=[$£€]?\d)", "about "),
    ]


def _title(match: Match) -> str:
    """After a number, only a capitalised abbreviation is a title: "5 ms. Then" holds none."""
    return _TITLES.get((match[1] or match[2]).lower(), match[0])


def _initial(match: Match) -> str:
    """Drop the full stop of an initial, but not that of "plan B. Then we left"."""
    is_label = before(match, rf"\d ?|\b(?i:{_LETTERED}) ")
    return (
        match[0]
        if is_label or after(match, r" (?:The|Then|It|He|She|We|They|This) ")
        else match[0][0]
    )


def _symbol_rules() -> Rules:
    return [
        ("", rf" ?({any_of(_SYMBOLS)}) ?", lambda m: f" {_SYMBOLS[m[1]]} "),
        ("=", r" ?=++ ?", " equals "),
        ("#", r"(?<!\w)#(?=[A-Za-z])", "hashtag "),
        ("/", r"(?<![\w/])\w++(?:/\w++)++(?!/)| / ", lambda m: m[0].replace("/", " ")),
        ("μ", r"\bμ(?=[a-zA-Z])", "micro "),
        (
            "[\u0391-\u03c9]",
            r"(?<![\u0370-\u03ff])[\u0391-\u03a1\u03a3-\u03c9](?![\u0370-\u03ff])",
            _greek_letter,
        ),
    ]


@cache
def _compiled(
    rules: Callable[[], Rules],
) -> list[tuple[re.Pattern[str], re.Pattern[str], Replacement]]:
    return [(re.compile(hint), re.compile(pattern), reading) for hint, pattern, reading in rules()]


def _apply(rules: Callable[[], Rules], text: str) -> str:
    for hint, pattern, reading in _compiled(rules):
        if hint.search(text):
            text = pattern.sub(reading, text)
    return text


_LETTERED = (
    "plan|vitamin|type|part|grade|class|group|option|point|section|appendix|exhibit|series|model|"
    "team|side|column|row|letter|hepatitis|figure|table|gate|terminal|building|port|double|triple"
)
_TWO_LETTER_WORDS = (
    "AH|AM|AN|AS|AT|AW|BE|BY|DO|EH|EX|GO|HA|HE|HI|IF|IN|IS|IT|LO|MA|ME|MY|NO|OF|OH|OK|ON|OR|OW|OX|"
    "PM|SO|TO|UH|UM|UP|US|WE|YE|YO"
)
_INITIALISM = re.compile(
    rf"\b(?=[A-Z]{{2}})(?!(?:{_TWO_LETTER_WORDS})\b)"
    r"(?:[A-Z]{2}|ETA|EPA|API|DOJ|ROI|IPO|UAE|IOU|EST|FAA|AAA)\b(?!')"
)


# eSpeak spells most words of three capitals. These are seldom initials.
_SHORT_WORDS = (
    "ADD|AGE|AIR|ALL|AND|ANY|ARE|ASK|BAD|BIG|BOX|BUT|BUY|CAN|CAR|CUT|DAY|DID|DIE|DRY|EAT|END|FAN|"
    "FAR|FEW|FIX|FOR|FUN|GET|GOD|GOT|HAD|HAS|HER|HEY|HIM|HIS|HOT|HOW|ICE|ITS|JOB|KEY|LET|LID|LOT|"
    "LOW|MAN|MAX|MAY|MIX|NEW|NOT|NOW|OFF|OIL|OLD|ONE|OUR|OUT|OWN|PAY|PIN|PUT|RAM|RAW|RED|RUN|SAY|"
    "SEE|SET|SHE|SIM|SIX|TEN|THE|TIP|TOO|TOP|TRY|TWO|USE|WAR|WAS|WAY|WET|WHY|WIN|WOW|YES|YET|YOU|ZIP"
)
_SHORT_WORD = re.compile(rf"\b(?:{_SHORT_WORDS})\b")
_CAPITALS = re.compile(r"\b[A-Z][A-Z']*+(?: [A-Z][A-Z']*+)++\b")


def _shouted(match: Match) -> str:
    """In GET OUT OF IT and HELP US, the last word is no abbreviation. In "US IT firms" both are."""
    words = [word for word in match[0].split() if word not in ("IT", "US", "A")]
    has_word = any(re.fullmatch(f"{_TWO_LETTER_WORDS}|{_SHORT_WORDS}|.{{4,}}", w) for w in words)
    if not has_word or after(match, " [a-z]"):
        return match[0]
    return re.sub(r"(?<!THE )\b(?:IT|US)\b", lambda m: m[0].lower(), match[0])


def mark_letter_names(clause: str) -> str:
    """Make eSpeak tell letters from words: it reads AP as "app", and spells OFF."""
    if clause[1:].islower() and not clause.startswith("A"):
        return clause
    clause = _SHORT_WORD.sub(lambda m: m[0].title(), _CAPITALS.sub(_shouted, clause))
    clause = _INITIALISM.sub(lambda m: "-".join(m[0]), clause)
    return re.sub(r"\bA(?= |\+)", _letter_or_article, clause) if "A" in clause else clause


def _letter_or_article(match: Match) -> str:
    is_letter = before(match, rf"\w-|\b(?i:{_LETTERED}) ")
    is_letter |= after(match, r"\+| (?:and|or|is|was|to|plus|equals|[B-HJ-Z])\b(?![-'])")
    is_letter |= before(match, r"\w ") and after(match, " [a-z]")
    return "A-" if is_letter else "A"
