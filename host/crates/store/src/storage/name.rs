//! The form in which keys are stored.

use std::borrow::Cow;

/// No escaped text holds it.
const END_OF_USER: &str = "\u{1}0";

/// A stored key. Names are in the same order as their keys, and hold no NUL, which PostgreSQL refuses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(pub(super) String);

/// The names from `start` up to, and without, `end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameRange {
    pub start: Name,
    pub end: Name,
}

/// The start of the names of one set of keys: the mod's own, or a user's.
#[derive(Clone, Debug)]
pub struct Space(Cow<'static, str>);

impl Space {
    pub const SHARED: Self = Self(Cow::Borrowed("k"));

    pub fn of_user(id: &str) -> Self {
        Self(format!("u{}{END_OF_USER}k", escape(id)).into())
    }

    pub fn of_secrets(user: &str) -> Self {
        Self(format!("u{}{END_OF_USER}s", escape(user)).into())
    }

    pub fn name(&self, key: &str) -> Name {
        Name(format!("{}{}", self.0, escape(key)))
    }

    pub fn range(&self, prefix: &str) -> NameRange {
        NameRange::starting_with(self.name(prefix))
    }
}

impl Name {
    /// For the host's record of an answer, which no key of the mod's can name.
    pub fn of_answer(user: Option<&str>, digest: &str) -> Self {
        Self(user.map_or_else(|| format!("a{digest}"), |id| format!("a{}{END_OF_USER}{digest}", escape(id))))
    }

    /// 0 for a key, and 1 for an answer.
    pub(super) fn quota_index(&self) -> usize {
        usize::from(self.0.starts_with('a'))
    }

    pub fn key(&self) -> String {
        unescape(&self.0.split_once(END_OF_USER).map_or(&*self.0, |(_, rest)| rest)[1..])
    }

    /// Whose key or secret it is.
    pub fn user(&self) -> Option<String> {
        Some(unescape(self.0.strip_prefix('u')?.split_once(END_OF_USER)?.0))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// No name lies between the two.
    pub fn successor(&self) -> Self {
        Self(format!("{}\u{1}", self.0))
    }
}

impl NameRange {
    /// The keys and secrets of all users.
    pub fn of_users() -> Self {
        Self::starting_with(Name("u".into()))
    }

    /// A user's keys and secrets, and the answers that are kept for them.
    pub fn all_of(user: &str) -> [Self; 2] {
        ['u', 'a'].map(|kind| Self::starting_with(Name(format!("{kind}{}{END_OF_USER}", escape(user)))))
    }

    fn starting_with(start: Name) -> Self {
        let mut end = start.0.trim_end_matches(char::MAX).to_owned();
        let next = end.pop().and_then(|last| (last..=char::MAX).nth(1));
        end.extend(next);
        Self { start, end: Name(end) }
    }

    pub fn contains(&self, name: &Name) -> bool {
        self.start <= *name && *name < self.end
    }

    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    /// The part that a scan has covered once it has reached `name`, and the rest.
    pub fn split_after(self, name: &Name, is_reverse: bool) -> (Self, Self) {
        let Self { start, end } = self;
        let cut =
            if is_reverse { name.clone() } else { name.successor() }.max(start.clone()).min(end.clone());
        let (low, high) = (Self { start, end: cut.clone() }, Self { start: cut, end });
        if is_reverse { (high, low) } else { (low, high) }
    }
}

fn escape(text: &str) -> String {
    text.replace('\u{1}', "\u{1}2").replace('\0', "\u{1}1")
}

fn unescape(text: &str) -> String {
    text.replace("\u{1}1", "\0").replace("\u{1}2", "\u{1}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_their_keys_order_and_prefixes() {
        let letters = ["", "\0", "\u{1}", "\u{2}", "0", "1", "2", "\u{D7FF}", "\u{E000}", "\u{10FFFF}"];
        let keys =
            Vec::from_iter(letters.iter().flat_map(|first| letters.map(|second| format!("{first}{second}"))));
        for (a, b) in keys.iter().flat_map(|a| keys.iter().map(move |b| (a, b))) {
            let [name, other] = [a, b].map(|key| Space::SHARED.name(key));
            assert!(name.key() == *a && !name.0.contains('\0'), "{a:?}");
            assert_eq!(name.cmp(&other), a.cmp(b), "{a:?} {b:?}");
            assert_eq!(Space::SHARED.range(a).contains(&other), b.starts_with(a.as_str()), "{a:?} {b:?}");
            let users = Space::of_user(a).name(b);
            assert_eq!((users.user().as_ref(), &users.key()), (Some(a), b));
            assert_eq!(NameRange::all_of(b)[0].contains(&users), a == b, "{a:?} {b:?}");
            assert!(
                ![Space::SHARED, Space::of_secrets(a)].iter().any(|space| space.range("").contains(&users))
            );
        }
    }
}
