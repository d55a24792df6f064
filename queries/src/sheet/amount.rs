//! Amounts of money as people write them.

/// Codes that are recognized beside a number or in a title. A `currency` column takes any.
const CODES: &str = "AED ARS AUD BRL CAD CHF CLP CNY COP CZK DKK EUR GBP HKD HUF IDR ILS INR JPY KRW MXN \
                     MYR NOK NZD PHP PLN RON RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR";
const SIGNS: [(char, &str); 6] = [
    ('$', "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP BRL"),
    ('€', "EUR"),
    ('£', "GBP"),
    ('¥', "JPY CNY"),
    ('₹', "INR"),
    ('₩', "KRW"),
];

#[derive(Clone, Debug, PartialEq)]
pub enum Currency {
    Code(String),
    /// `$` and `¥` stand for several currencies, so a sign only rules others out.
    Sign(char),
}

#[derive(Debug, PartialEq)]
pub struct Amount {
    pub value: f64,
    pub currency: Option<Currency>,
}

impl Currency {
    /// The cell of a `currency` column.
    pub fn parse(cell: &str) -> Result<Self, String> {
        let is_code = cell.len() == 3 && cell.bytes().all(|byte| byte.is_ascii_alphabetic());
        let named = match cell.to_uppercase().as_str() {
            code if is_code => Some(Self::Code(code.into())),
            "US$" | "US DOLLAR" | "US DOLLARS" => Self::known("USD"),
            "EURO" | "EUROS" => Self::known("EUR"),
            "DOLLAR" | "DOLLARS" => Self::sign('$'),
            _ => {
                let coded = cell.split(|c: char| !c.is_alphanumeric()).find_map(Self::known);
                coded.or_else(|| cell.parse().ok().and_then(Self::sign))
            }
        };
        named.ok_or_else(|| format!("\"{cell}\" is not a currency; give its code, such as USD"))
    }

    pub fn known(word: &str) -> Option<Self> {
        let is_it = |code: &&str| word.len() == 3 && code.eq_ignore_ascii_case(word);
        CODES.split(' ').find(is_it).map(|code| Self::Code(code.into()))
    }

    pub(super) fn sign(sign: char) -> Option<Self> {
        SIGNS.iter().any(|(known, _)| *known == sign).then_some(Self::Sign(sign))
    }

    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Code(code) => Some(code),
            Self::Sign(_) => None,
        }
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Code(code), Self::Sign(sign)) | (Self::Sign(sign), Self::Code(code)) => {
                SIGNS.iter().any(|(known, codes)| known == sign && codes.contains(code.as_str()))
            }
            _ => self == other,
        }
    }
}

impl std::fmt::Display for Currency {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Code(code) => code.fmt(out),
            Self::Sign(sign) => sign.fmt(out),
        }
    }
}

impl Amount {
    /// Reads `3.67`, `$3.67`, `USD 3.67`, `3,67 €`, `1'200.50`, `-2` or an accountant's `(2.00)`.
    /// `Ok(None)` is no number at all.
    pub fn parse(text: &str, comma_is_decimal: bool) -> Result<Option<Self>, String> {
        // A space between digits marks thousands, or a slip of the finger.
        let is_digit = |c: char| c.is_ascii_digit();
        let words: Vec<_> = text.split_whitespace().collect();
        let is_slip = |pair: &[&str]| {
            pair[0].ends_with(is_digit)
                && ![0, 3].contains(&pair[1].chars().take_while(|c| is_digit(*c)).count())
        };
        if words.windows(2).any(is_slip) {
            return Ok(None);
        }
        let is_filler =
            |c: char| c.is_whitespace() || "'’".contains(c) || Currency::sign(c).is_some();
        let bare = text.replace("US$", "USD").replace(is_filler, "").replace('−', "-");
        let owed = bare.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        let number = owed.unwrap_or(&bare);
        let before = || number.split_at_checked(3);
        let after = || number.split_at_checked(number.len().checked_sub(3)?).map(|(a, b)| (b, a));
        let coded =
            |(code, digits)| Some((Currency::known(code), digits)).filter(|it| it.0.is_some());
        let signed = (text.chars().find_map(Currency::sign), number);
        let (currency, digits) =
            before().and_then(coded).or_else(|| after().and_then(coded)).unwrap_or(signed);

        let unsigned = digits.trim_start_matches(['-', '+']);
        let plain = match (digits.rfind(','), digits.rfind('.')) {
            (Some(comma), Some(point)) if comma < point => ungrouped(digits, ',', point),
            (Some(comma), None)
                if !comma_is_decimal && digits.len() - comma == 4 && !unsigned.starts_with('0') =>
            {
                return Err(format!(
                    "the comma in {text} could mark decimals or thousands; use a point"
                ));
            }
            (Some(comma), _) => ungrouped(digits, '.', comma).map(|it| it.replace(',', ".")),
            (None, _) => Some(digits.into()),
        };
        let value =
            plain.and_then(|plain| plain.parse().ok()).filter(|value: &f64| value.is_finite());
        Ok(value.map(|value| Self { value: if owed.is_some() { -value } else { value }, currency }))
    }
}

/// Drops the marks between thousands, if that is what they are.
fn ungrouped(digits: &str, mark: char, decimal_mark_at: usize) -> Option<String> {
    let last_group = digits[..decimal_mark_at].rsplit_once(mark);
    last_group.is_none_or(|(_, group)| group.len() == 3).then(|| digits.replace(mark, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_keep_their_value_and_currency() {
        for (text, value, currency) in [
            ("USD 3.67", 3.67, "USD"),
            ("3,67 eur", 3.67, "EUR"),
            ("US$1,200.50", 1200.5, "USD"),
            ("CHF 1'200.50", 1200.5, "CHF"),
            ("1.200,5\u{a0}€", 1200.5, "€"),
            ("1\u{202f}200,50 €", 1200.5, "€"),
            ("($2.00)", -2.0, "$"),
            ("-0,125", -0.125, ""),
            ("1.5E-7", 1.5e-7, ""),
        ] {
            let amount = Amount::parse(text, false).unwrap().unwrap();
            let named = amount.currency.map(|it| it.to_string()).unwrap_or_default();
            assert_eq!((amount.value, named.as_str()), (value, currency), "{text}");
        }
        for text in ["3,6.7", "3 67", "inf", "3.67 abc", "$", "é1", "12%"] {
            assert_eq!(Amount::parse(text, false), Ok(None), "{text}");
        }
    }
}
