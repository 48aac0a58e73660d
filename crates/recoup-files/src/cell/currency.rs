//! The currency signs and codes that may stand beside an amount.

/// ISO 4217. Any other word, such as `k`, `CR` or `천원`, may change the amount, so it is never just dropped.
const CODES: &str = "AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN \
    BZD CAD CDF CHF CLP CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ \
    GYD HKD HNL HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL \
    LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN \
    PYG QAR RON RSD RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SYP SZL THB TJS TMT TND TOP TRY TTD TWD \
    TZS UAH UGX USD UYU UZS VES VND VUV WST XAF XCD XCG XOF XPF YER ZAR ZMW ZWG";

/// Signs, with the codes that they may mean.
#[rustfmt::skip]
const SIGNS: &[(&[&str], &str)] = &[
    (&["£", "￡"], "GBP"), (&["€", "euro", "euros", "유로"], "EUR"),
    // Korean fonts draw the backslash as a won sign, and Japanese ones as a yen sign.
    (&["₩", "￦", "원"], "KRW"), (&["\\"], "KRW JPY"),
    (&["$", "달러"], "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP"),
    (&["¥", "￥"], "JPY CNY"), (&["円", "엔", "JP¥"], "JPY"), (&["元"], "CNY TWD"), (&["RMB", "CN¥"], "CNY"),
    (&["US$"], "USD"), (&["C$", "CA$"], "CAD"), (&["A$", "AU$"], "AUD"), (&["NZ$"], "NZD"), (&["S$"], "SGD"),
    (&["HK$"], "HKD"), (&["NT$"], "TWD"), (&["MX$"], "MXN"), (&["R$"], "BRL"),
    (&["₹"], "INR"), (&["Rs", "Rs."], "INR PKR LKR NPR"), (&["Rp"], "IDR"), (&["RM"], "MYR"),
    (&["kr", "kr."], "SEK NOK DKK ISK"), (&["Fr."], "CHF"), (&["zł"], "PLN"), (&["Kč"], "CZK"), (&["Ft"], "HUF"),
    (&["₽"], "RUB"), (&["₺"], "TRY"), (&["₴"], "UAH"), (&["₪"], "ILS"), (&["₫"], "VND"), (&["฿"], "THB"),
    (&["₱"], "PHP"), (&["₦"], "NGN"),
];

#[derive(Debug, Clone, Copy)]
pub(crate) struct Currency {
    pub name: &'static str,
    codes: &'static str,
}

impl Currency {
    pub(crate) fn find(word: &str) -> Option<Self> {
        let sign = SIGNS.iter().find_map(|(signs, codes)| {
            signs.iter().find(|sign| sign.eq_ignore_ascii_case(word)).map(|name| Self { name, codes })
        });
        sign.or_else(|| {
            let mut codes = (0..CODES.len()).step_by(4).map(|start| &CODES[start..start + 3]);
            codes.find(|code| code.eq_ignore_ascii_case(word)).map(|code| Self { name: code, codes: code })
        })
    }

    /// The more exact of the two, if they can be the same currency.
    pub(crate) fn agree(self, other: Self) -> Option<Self> {
        let shared = self.codes == other.codes || self.codes.split(' ').any(|code| other.codes.contains(code));
        shared.then_some(if other.codes.len() < self.codes.len() { other } else { self })
    }
}
