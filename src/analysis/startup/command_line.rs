//! What each word of a command is, as far as the words alone can tell.

/// They start the command that follows them.
const WRAPPERS: [&str; 7] = ["exec", "env", "tini", "dumb-init", "nohup", "time", "--"];

/// The words of one command, already expanded.
pub struct CommandLine<'a> {
    words: &'a [&'a str],
    /// Where the program stands that any wrappers hand over to.
    wrapped_program: usize,
}

impl<'a> CommandLine<'a> {
    pub fn new(words: &'a [&'a str]) -> Self {
        let wrapper_words = words.iter().take_while(|word| belongs_to_a_wrapper(word));
        Self {
            words,
            wrapped_program: wrapper_words.count(),
        }
    }

    /// The first word is executed, and so is the first one after the wrappers.
    pub fn is_program(&self, position: usize) -> bool {
        position == 0 || position == self.wrapped_program
    }

    /// The text in `sh -c TEXT` or `bash -lc TEXT`.
    pub fn is_shell_text(&self, position: usize) -> bool {
        let flag = self.word_before(position);
        let is_short_flag = flag.starts_with('-') && !flag.starts_with("--");
        let earlier = &self.words[..position];
        is_short_flag && flag.ends_with('c') && earlier.iter().any(|word| word.ends_with("sh"))
    }

    /// The module in `python -m MODULE`, or in `gunicorn MODULE:app`.
    pub fn python_module(&self, position: usize) -> Option<&'a str> {
        let word = self.words[position];
        if self.word_before(position) == "-m" {
            return Some(word);
        }
        let (module, _) = word.split_once(':')?;
        Some(module)
    }

    /// The name in `conda activate NAME`, `source activate NAME` or `mamba run -n NAME`.
    pub fn is_conda_environment(&self, position: usize) -> bool {
        matches!(self.word_before(position), "activate" | "-n" | "--name")
            && self.words.iter().any(|word| may_activate_conda(word))
    }

    /// Empty for the first word.
    fn word_before(&self, position: usize) -> &'a str {
        self.words[..position].last().copied().unwrap_or_default()
    }
}

/// A wrapper, one of its flags, or a variable that is set for the command.
fn belongs_to_a_wrapper(word: &str) -> bool {
    let name = word.rsplit('/').next().unwrap_or(word);
    WRAPPERS.contains(&name) || word.starts_with('-') || word.contains('=')
}

fn may_activate_conda(word: &str) -> bool {
    word.ends_with("conda") || word.ends_with("mamba") || word == "source"
}
