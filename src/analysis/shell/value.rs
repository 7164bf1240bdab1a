//! What is known of a piece of text without running anything.

use indexmap::IndexSet;

/// How many alternatives a value keeps. Beyond that, it may be anything.
const MOST_ALTERNATIVES: usize = 8;
/// Expansion can double a value at every statement.
const MOST_TEXT_BYTES: usize = 256 << 10;

/// A text in which some stretches may be unknown. One such stretch lies between each two of its pieces.
#[derive(Clone, Debug, PartialEq)]
pub struct PartialText(Vec<String>);

/// The texts that a word or variable may have. The likeliest comes first.
#[derive(Clone, Debug, PartialEq)]
pub struct Value(Vec<PartialText>);

/// The folders that a variable such as PATH may name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SearchPath {
    /// The known ones, with colons between them.
    pub folders: String,
    /// False where there may be others.
    pub is_complete: bool,
}

impl PartialText {
    fn unknown() -> Self {
        Self(vec![String::new(), String::new()])
    }

    /// The text, where all of it is known.
    pub fn known(&self) -> Option<&str> {
        match &self.0[..] {
            [whole] => Some(whole),
            _ => None,
        }
    }

    /// Whether it is empty. `None` where that depends on an unknown stretch.
    pub fn is_empty(&self) -> Option<bool> {
        if self.0.iter().any(|piece| !piece.is_empty()) {
            return Some(false);
        }
        self.known().map(|_| true)
    }

    fn followed_by(&self, other: &Self) -> Self {
        let mut pieces = self.0.clone();
        if let (Some(last), Some((first, rest))) = (pieces.last_mut(), other.0.split_first()) {
            last.push_str(first);
            pieces.extend_from_slice(rest);
        }
        let size: usize = pieces.iter().map(|piece| piece.len() + 1).sum();
        if size > MOST_TEXT_BYTES {
            Self::unknown()
        } else {
            Self(pieces)
        }
    }

    /// The parts between its colons. Each is `None` where it has an unknown stretch.
    fn elements(&self) -> Vec<Option<&str>> {
        let mut elements = Vec::new();
        for (number, piece) in self.0.iter().enumerate() {
            let parts: Vec<&str> = piece.split(':').collect();
            for (position, part) in parts.iter().enumerate() {
                let follows_a_gap = position == 0 && number > 0;
                let precedes_a_gap = position + 1 == parts.len() && number + 1 < self.0.len();
                elements.push((!follows_a_gap && !precedes_a_gap).then_some(*part));
            }
        }
        elements
    }
}

impl Value {
    pub fn unknown() -> Self {
        Self(vec![PartialText::unknown()])
    }

    /// The value of a variable that is not set: it has no text at all.
    pub fn none() -> Self {
        Self(Vec::new())
    }

    pub fn alternatives(&self) -> &[PartialText] {
        &self.0
    }

    /// Its text, where there is only one and all of it is known.
    pub fn known(&self) -> Option<&str> {
        match &self.0[..] {
            [only] => only.known(),
            _ => None,
        }
    }

    /// The alternatives that are known whole.
    pub fn possible(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(PartialText::known)
    }

    pub fn likely(&self) -> Option<&str> {
        self.possible().next()
    }

    /// The value that is either of the two.
    pub fn or(mut self, other: &Self) -> Self {
        for text in &other.0 {
            if !self.0.contains(text) {
                self.0.push(text.clone());
            }
        }
        if self.0.len() > MOST_ALTERNATIVES {
            // The longest has the most folders, if it is a search path.
            let longest = self
                .0
                .iter()
                .max_by_key(|text| text.0.iter().map(String::len).sum::<usize>());
            self.0 = self
                .0
                .first()
                .into_iter()
                .chain(longest)
                .cloned()
                .chain([PartialText::unknown()])
                .collect();
        }
        self
    }

    pub fn followed_by(&self, other: &Self) -> Self {
        let pairs = self
            .0
            .iter()
            .flat_map(|first| other.0.iter().map(|second| first.followed_by(second)));
        Self::none().or(&Self(pairs.collect()))
    }

    /// Applies a function to each known alternative. The others, and those for which it gives `None`, become unknown.
    pub fn map(&self, function: impl Fn(&str) -> Option<String>) -> Self {
        let apply = |text: &PartialText| {
            text.known()
                .and_then(&function)
                .map_or_else(PartialText::unknown, |new| PartialText(vec![new]))
        };
        Self::none().or(&Self(self.0.iter().map(apply).collect()))
    }

    /// The value without the alternative that is certainly empty.
    pub fn without_empty(&self) -> Self {
        Self(
            self.0
                .iter()
                .filter(|text| text.is_empty() != Some(true))
                .cloned()
                .collect(),
        )
    }

    /// Every folder that any alternative names, in the order of the one that has the most.
    pub fn as_search_path(&self) -> SearchPath {
        let mut lists: Vec<Vec<Option<&str>>> = self.0.iter().map(PartialText::elements).collect();
        lists.sort_by_key(|elements| std::cmp::Reverse(elements.iter().flatten().count()));
        let elements = lists.concat();
        let folders: IndexSet<&str> = elements
            .iter()
            .flatten()
            .copied()
            .filter(|folder| !folder.is_empty())
            .collect();
        SearchPath {
            folders: Vec::from_iter(folders).join(":"),
            is_complete: !elements.contains(&None),
        }
    }

    /// Whether this folder is on the search path, whichever alternative it is.
    pub fn certainly_lists(&self, folder: &str) -> bool {
        self.0
            .iter()
            .all(|text| text.elements().contains(&Some(folder)))
    }
}

impl<T: AsRef<str> + ?Sized> From<&T> for Value {
    fn from(text: &T) -> Self {
        Self(vec![PartialText(vec![text.as_ref().to_owned()])])
    }
}

impl SearchPath {
    /// The search path without this folder.
    pub fn without(&self, folder: &str) -> Self {
        let others: Vec<&str> = self.iter().filter(|other| *other != folder).collect();
        Self {
            folders: others.join(":"),
            ..*self
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.folders.split(':').filter(|folder| !folder.is_empty())
    }
}

/// The words that a command comes to, or the positional parameters.
#[derive(Clone, Debug, PartialEq)]
pub struct Fields {
    pub values: Vec<Value>,
    /// False where a value that is not known may stand for several words, or for none.
    pub is_count_known: bool,
}

impl Fields {
    pub fn known<T: AsRef<str>>(words: impl IntoIterator<Item = T>) -> Self {
        Self {
            values: words.into_iter().map(|word| Value::from(&word)).collect(),
            is_count_known: true,
        }
    }

    pub fn none() -> Self {
        Self {
            values: Vec::new(),
            is_count_known: true,
        }
    }

    /// Any number of any words.
    pub fn unknown() -> Self {
        Self {
            values: vec![Value::unknown()],
            is_count_known: false,
        }
    }

    pub fn append(&mut self, other: Self) {
        self.values.extend(other.values);
        self.is_count_known &= other.is_count_known;
    }

    /// The fields after the first so many.
    pub fn skip(&self, count: usize) -> Self {
        if count > self.certain_length() && !self.is_count_known {
            return Self::unknown();
        }
        Self {
            values: self.values.iter().skip(count).cloned().collect(),
            ..*self
        }
    }

    /// How many fields at the start are certainly one word each.
    pub fn certain_length(&self) -> usize {
        self.values
            .iter()
            .take_while(|value| self.is_count_known || value.known().is_some())
            .count()
    }

    /// Each field's text, where it is known.
    pub fn texts(&self) -> Vec<Option<&str>> {
        self.values.iter().map(Value::known).collect()
    }

    /// All texts. `None` where any is not known.
    pub fn all_known(&self) -> Option<Vec<&str>> {
        self.values.iter().map(Value::known).collect()
    }
}
