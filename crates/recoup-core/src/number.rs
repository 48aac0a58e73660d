//! Numbers as a finance person reads them.

use crate::Decimal;

/// `number` with a comma between thousands: `387,929.66`.
///
/// ```
/// assert_eq!(recoup_core::grouped(-1_234_567), "-1,234,567");
/// ```
pub fn grouped(number: impl Into<Decimal>) -> String {
    let mut text = number.into().to_string();
    let first_digit = usize::from(text.starts_with('-'));
    let mut at = text.find('.').unwrap_or(text.len());
    while at > first_digit + 3 {
        at -= 3;
        text.insert(at, ',');
    }
    text
}

/// An amount as people write it. `scale` is its decimal places, if it is in minor units.
///
/// ```
/// assert_eq!(recoup_core::as_money(184_000.into(), Some(2)).to_string(), "1840.00");
/// ```
pub fn as_money(amount: Decimal, scale: Option<u32>) -> Decimal {
    Decimal::try_from_i128_with_scale(amount.mantissa(), amount.scale() + scale.unwrap_or(0)).unwrap_or(amount)
}

/// The reverse of [`as_money`], for sums of what it gave.
///
/// ```
/// assert_eq!(recoup_core::in_minor_units("1840.00".parse().unwrap(), Some(2)).to_string(), "184000");
/// ```
pub fn in_minor_units(money: Decimal, scale: Option<u32>) -> Decimal {
    Decimal::from_i128_with_scale(money.mantissa(), money.scale().saturating_sub(scale.unwrap_or(0)))
}

/// `1 item` or `1,200 items`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}
