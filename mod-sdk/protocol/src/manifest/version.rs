//! Versions: SemVer, or `YYYY.MM.DD[.N]`.

use semver::{Prerelease, Version};

/// What a version sorts by. `None` if it is not one.
pub fn version_order(text: &str) -> Option<([u64; 4], Prerelease)> {
    match Version::parse(text) {
        Ok(Version { major, minor, patch, pre, .. }) => Some(([major, minor, patch, 0], pre)),
        Err(_) => Some((date(text)?, Prerelease::EMPTY)),
    }
}

fn date(text: &str) -> Option<[u64; 4]> {
    let number = |part: &str| part.parse().ok().filter(|_| !part.starts_with('+'));
    let parts: Vec<_> = text.split('.').collect();
    let ([year, month, day] | [year, month, day, _]) = parts[..] else { return None };
    let date =
        [number(year)?, number(month)?, number(day)?, parts.get(3).map_or(Some(0), |nth| number(nth))?];
    let is_date = (1..=12).contains(&date[1]) && (1..=31).contains(&date[2]);
    (is_date && (year.len(), month.len(), day.len()) == (4, 2, 2)).then_some(date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_by_their_numbers() {
        let rising =
            ["1.9.0", "1.10.0-rc.2", "1.10.0-rc.10", "1.10.0", "2026.09.30", "2026.10.11", "2026.10.11.2"];
        let orders = rising.map(|text| version_order(text).unwrap());
        assert!(orders.is_sorted_by(|a, b| a < b));
    }
}
