//! Columns that line up, whatever script their text is in.

use anstyle::Style;
use modhost_protocol::text::one_line;
use unicode_width::UnicodeWidthStr;

use super::{
    output,
    output::{BOLD, paint},
};

#[derive(Default)]
pub struct Table(Vec<Vec<Cell>>);

pub struct Cell(String, Style);

impl Cell {
    pub fn styled(text: impl AsRef<str>, style: Style) -> Self {
        Self(one_line(text.as_ref()), style)
    }
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::styled(text, Style::new())
    }
}

impl Table {
    pub fn with_header(names: &[&str]) -> Self {
        Self(vec![names.iter().map(|name| Cell::styled(name, BOLD)).collect()])
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.0.push(cells.into_iter().collect());
    }

    pub fn print(&self, indent: &str) {
        self.lines().for_each(|line| output::print(format_args!("{indent}{line}")));
    }

    fn lines(&self) -> impl Iterator<Item = String> {
        let columns = self.0.iter().map(Vec::len).max().unwrap_or(0);
        let width =
            |column| self.0.iter().filter_map(|row| row.get(column)).map(|Cell(text, _)| text.width()).max();
        let widths: Vec<_> = (0..columns).filter_map(width).collect();
        self.0.iter().map(move |row| {
            let mut line = String::new();
            let mut padding = 0;
            for (Cell(text, style), width) in row.iter().zip(&widths) {
                if !text.is_empty() {
                    line += &(" ".repeat(std::mem::take(&mut padding)) + &paint(*style, text));
                }
                padding += width - text.width() + 2;
            }
            line
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_what_is_seen() {
        let mut table = Table::default();
        for row in [["漢字", "b", ""], ["a\n", "", "c"], ["x", "yy", "z"]] {
            table.row(row.map(Cell::from));
        }
        assert_eq!(table.lines().collect::<Vec<_>>(), ["漢字  b", "a\\n       c", "x     yy  z"]);
    }
}
