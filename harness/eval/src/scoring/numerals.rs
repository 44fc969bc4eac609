//! Numbers in words, or with scale words, as digits.

const SMALL: [&str; 20] = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
    "thirteen",
    "fourteen",
    "fifteen",
    "sixteen",
    "seventeen",
    "eighteen",
    "nineteen",
];
const TENS: [&str; 8] = [
    "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety",
];
/// Largest first.
const SCALES: [(&str, u128); 8] = [
    ("trillion", 1_000_000_000_000),
    ("billion", 1_000_000_000),
    ("crore", 10_000_000),
    ("million", 1_000_000),
    ("lakh", 100_000),
    ("thousand", 1_000),
    ("hundred", 100),
    ("dozen", 12),
];
/// Amounts are whole numbers with this many decimal places, so that 4.1 million is exact.
const PLACES: usize = 9;
const ONE: u128 = 10u128.pow(PLACES as u32);

pub fn is_scale(word: &str) -> bool {
    SCALES.iter().any(|(name, _)| *name == word)
}

pub fn is_in_digits(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit())
}

/// As text, so that no length loses a digit. Leading zeros stay, since 007 is a name.
pub fn digits(number: &str) -> String {
    let number = number.replace(',', "");
    let (whole, part) = number.split_once('.').unwrap_or((&number, ""));
    let whole = if whole.is_empty() { "0" } else { whole };
    match part.trim_end_matches('0') {
        "" => whole.to_owned(),
        part => format!("{whole}.{part}"),
    }
}

/// Turns "two hundred and five" into 205, "1.5 million" into 1500000, and "one two" into two numbers.
pub fn with_digits(tokens: &[String]) -> Vec<String> {
    let mut words = Vec::from_iter(tokens.iter().map(String::as_str));
    // A leading article may have been removed.
    if words.first().is_some_and(|first| is_scale(first)) {
        words.insert(0, "a");
    }
    let (mut all, mut rest) = (Vec::new(), &words[..]);
    while let Some(first) = rest.first() {
        let (token, length) = match amount(rest, &SCALES) {
            Some((value, length)) if length > 1 || !is_in_digits(first) => {
                let (whole, part) = (value / ONE, value % ONE);
                (digits(&format!("{whole}.{part:0PLACES$}")), length)
            }
            _ => (first.to_string(), 1),
        };
        all.push(token);
        rest = &rest[length..];
    }
    all
}

/// The amount that `words` begin with, and how many words it takes.
fn amount(words: &[&str], scales: &[(&str, u128)]) -> Option<(u128, usize)> {
    let Some((&(name, scale), smaller)) = scales.split_first() else {
        return unscaled(words).or_else(|| share_of_scale(words));
    };
    let (value, length) = amount(words, smaller)?;
    if words.get(length) != Some(&name) {
        return Some((value, length));
    }
    let after = &words[length + 1..];
    let start = usize::from(after.first() == Some(&"and"));
    // The second number of "two hundred and three hundred" or "1 million and 2 dogs" is its own.
    let belongs = |&(rest, more): &(u128, usize)| {
        rest < scale * ONE
            && after.get(start + more) != Some(&name)
            && (more > 1 || !is_in_digits(after[start]))
    };
    let (rest, more) = match after {
        ["and", "a", "half", ..] => (scale * ONE / 2, 3),
        _ => (amount(&after[start..], smaller).filter(belongs))
            .map_or((0, 0), |(rest, more)| (rest, start + more)),
    };
    let value = value.checked_mul(scale)?.checked_add(rest)?;
    Some((value, length + 1 + more))
}

/// "1.5", "twenty one", "two point five" or "two and a half".
fn unscaled(words: &[&str]) -> Option<(u128, usize)> {
    let among = |names: &[&str], at: usize| {
        let place = names.iter().position(|it| words.get(at) == Some(it));
        place.map(|place| place as u128)
    };
    let first = *words.first()?;
    let (value, length) = match (among(&TENS, 0), among(&SMALL[1..10], 1)) {
        (Some(tens), Some(units)) => ((21 + 10 * tens + units) * ONE, 2),
        (Some(tens), None) => ((20 + 10 * tens) * ONE, 1),
        _ if is_in_digits(first) => (fixed_point(first)?, 1),
        _ => (among(&SMALL, 0)? * ONE, 1),
    };
    let (part, more) = match words[length..] {
        ["and", "a", "half", ..] => (ONE / 2, 3),
        ["point", ..] => {
            let decimals = (1..=PLACES).map_while(|place| {
                Some(among(&SMALL[..10], length + place)? * ONE / 10u128.pow(place as u32))
            });
            decimals.fold((0, 0), |(sum, more), it| (sum + it, more.max(1) + 1))
        }
        _ => (0, 0),
    };
    Some((value.checked_add(part)?, length + more))
}

fn fixed_point(number: &str) -> Option<u128> {
    let (whole, part) = number.split_once('.').unwrap_or((number, ""));
    let value = format!("{whole}{part:0<PLACES$}").parse().ok();
    value.filter(|_| part.len() <= PLACES)
}

/// The "a" of "a hundred", or the "half a" of "half a million".
fn share_of_scale(words: &[&str]) -> Option<(u128, usize)> {
    let length = words.iter().take(5).position(|word| is_scale(word))?;
    let lead = &words[..length];
    let value = match lead.strip_prefix(&["a"]).unwrap_or(lead) {
        [] if length == 1 => ONE,
        ["half"] | ["half", "a"] | ["half", "of", "a"] => ONE / 2,
        ["quarter"] | ["quarter", "of", "a"] => ONE / 4,
        _ => return None,
    };
    Some((value, length))
}

#[cfg(test)]
mod tests {
    use crate::scoring::normalize::tokens;

    #[test]
    fn an_amount_becomes_one_exact_number() {
        for (text, wanted) in [
            ("1 million", "1000000"),
            ("4.1 million", "4100000"),
            ("1,200 billion", "1200000000000"),
            ("1.2345 thousand", "1234.5"),
            ("3 million 200 thousand", "3200000"),
            ("one hundred twenty-one thousand and five", "121005"),
            ("a million two hundred thousand", "1200000"),
            ("nineteen hundred ninety", "1990"),
            ("one point two five billion", "1250000000"),
            ("one and a half million", "1500000"),
            ("a million and a half", "1500000"),
            ("half a dozen eggs", "6 eggs"),
            ("a quarter of a million", "250000"),
            ("2 crore 5 lakh", "20500000"),
            ("$1.5m, £2 bn, €10k", "$ 1500000 £ 2000000000 € 10000"),
        ] {
            assert_eq!(tokens(text).join(" "), wanted, "{text}");
        }
    }

    #[test]
    fn what_is_not_one_amount_is_not_joined() {
        let huge = format!("{} trillion", "9".repeat(25));
        for (text, wanted) in [
            ("two hundred and three hundred", "200 and 300"),
            ("1 million and 2 dogs", "1000000 and 2 dogs"),
            ("2 million, 3 million", "2000000 3000000"),
            ("a few hundred", "a few hundred"),
            ("a three point turn", "a 3 point turn"),
            ("5m and 007", "5 m and 007"),
            (huge.as_str(), huge.as_str()),
        ] {
            assert_eq!(tokens(text).join(" "), wanted, "{text}");
        }
    }
}
