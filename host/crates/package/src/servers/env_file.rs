//! Reads a `.env` file as editors do. Crates for it follow the shell instead, which would cut `pa$word` short.

use std::collections::BTreeMap;

/// On failure, returns the number of the line that is not an assignment.
pub(super) fn parse(text: &str) -> Result<BTreeMap<String, String>, usize> {
    let mut variables = BTreeMap::new();
    let mut lines = (1_usize..).zip(text.lines());
    while let Some((number, line)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=').ok_or(number)?;
        let value = match value.trim_start().split_at_checked(1) {
            Some((quote @ ("\"" | "'"), rest)) => {
                let mut quoted = rest.to_owned();
                while !quoted.contains(quote) {
                    quoted.extend(["\n", lines.next().ok_or(number)?.1]);
                }
                let is_end = |&(at, _): &(usize, _)| {
                    matches!(quoted[at + 1..].trim_start().chars().next(), None | Some('#'))
                };
                let inside = &quoted[..quoted.match_indices(quote).find(is_end).ok_or(number)?.0];
                if quote == "'" { inside.into() } else { inside.replace("\\n", "\n").replace("\\\"", "\"") }
            }
            _ => value.split(" #").next().unwrap_or_default().trim().into(),
        };
        variables.insert(name.trim().into(), value);
    }
    Ok(variables)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_as_they_are_written() {
        let text = "A=pa$word1\n\nexport B = it's C:\\x # why\nC=\"a $b #c\\n\" # why\nD='two\nlines'\nE=\n";
        let values: Vec<_> = parse(text).unwrap().into_values().collect();
        assert_eq!(values, ["pa$word1", "it's C:\\x", "a $b #c\n", "two\nlines", ""]);
        assert_eq!([parse("# a\nb"), parse("A=1\nB='open")], [Err(2), Err(2)]);
    }
}
