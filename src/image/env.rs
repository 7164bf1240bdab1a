//! Env as the image holds it: an ordered list that may have duplicates and malformed entries.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnvEntry {
    pub name: String,
    /// Nothing where the entry has no `=`.
    pub value: Option<String>,
}

impl EnvEntry {
    pub fn parse(raw: &str) -> Self {
        match raw.split_once('=') {
            Some((name, value)) => Self { name: name.into(), value: Some(value.into()) },
            None => Self { name: raw.into(), value: None },
        }
    }

    pub fn raw(&self) -> String {
        self.value.as_ref().map_or_else(|| self.name.clone(), |value| format!("{}={value}", self.name))
    }
}

pub fn is_valid_name(name: &str) -> bool {
    name.bytes().next().is_some_and(|first| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Env {
    /// The config's Env, which a runtime turns into a script with its own faulty quoting.
    pub entries: Vec<EnvEntry>,
    /// Values that a script of exact values sets afterwards.
    pub exact: Vec<(String, String)>,
}

impl Env {
    pub fn of(raw: &[String]) -> Self {
        Self { entries: raw.iter().map(|entry| EnvEntry::parse(entry)).collect(), exact: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.entries.len().max(self.exact.len())
    }

    /// The value that the image means: as under Docker, the last entry wins.
    pub fn get(&self, name: &str) -> Option<&str> {
        match self.entries.iter().rfind(|entry| entry.name == name) {
            Some(entry) => entry.value.as_deref(),
            None => self.exact_value(name),
        }
    }

    pub fn exact_value(&self, name: &str) -> Option<&str> {
        self.exact.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// Every name, valid or not, once and in order.
    pub fn names(&self) -> Vec<&str> {
        let mut seen = std::collections::HashSet::new();
        let all = self.entries.iter().map(|entry| &entry.name).chain(self.exact.iter().map(|(name, _)| name));
        all.map(String::as_str).filter(|name| seen.insert(*name)).collect()
    }

    /// The variables that a process should get.
    pub fn variables(&self) -> Vec<(&str, &str)> {
        let valid = self.names().into_iter().filter(|name| is_valid_name(name));
        valid.filter_map(|name| Some((name, self.get(name)?))).collect()
    }

    pub fn remove(&mut self, name: &str) {
        self.entries.retain(|entry| entry.name != name);
        self.exact.retain(|(known, _)| known != name);
    }

    /// Leaves one entry of that name, where the first one stood.
    pub fn set(&mut self, name: &str, value: &str) {
        if self.exact_value(name) == Some(value) && self.entries.iter().all(|entry| entry.name != name) {
            return;
        }
        let place = self.entries.iter().position(|entry| entry.name == name).unwrap_or(self.entries.len());
        self.entries.retain(|entry| entry.name != name);
        self.exact.retain(|(known, exact)| known != name || exact == value);
        self.entries.insert(place, EnvEntry { name: name.into(), value: Some(value.into()) });
    }

    pub fn keep_exact(&mut self, name: &str, leave_config: bool) {
        let Some(value) = self.get(name).map(str::to_owned) else { return };
        if self.exact_value(name) != Some(&value) {
            self.exact.retain(|(known, _)| known != name);
            self.exact.push((name.into(), value));
        }
        if leave_config {
            self.entries.retain(|entry| entry.name != name);
        }
    }
}
