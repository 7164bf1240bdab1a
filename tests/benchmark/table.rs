//! Prints the one table of docs/performance.md.

use crate::measure::Figures;

/// One line of the table. A cell that has nothing to say is empty.
#[derive(Default)]
pub struct Row<'a> {
    pub title: &'a str,
    pub ours: Figures,
    /// What it is compared with, and the seconds of that.
    pub peer: Option<(&'a str, f64)>,
    pub result: String,
    pub target: &'a str,
}

pub fn heading() {
    println!("| Measure | Seconds | Peak MiB | Compared with | Result | Target |");
    println!("|---|---|---|---|---|---|");
}

impl<'a> Row<'a> {
    pub fn alone(title: &'a str, ours: Figures) -> Self {
        Self {
            title,
            ours,
            ..Self::default()
        }
    }

    /// A row whose result is how many times as fast as its peer it is.
    pub fn beside(title: &'a str, ours: Figures, peer: &'a str, seconds: f64) -> Self {
        Self {
            peer: Some((peer, seconds)),
            result: format!("{:.1} times as fast", seconds / ours.wall),
            ..Self::alone(title, ours)
        }
    }

    /// Adds to its result.
    pub fn and(mut self, more: String) -> Self {
        if !self.result.is_empty() {
            self.result += "; ";
        }
        self.result += &more;
        self
    }

    pub fn target(self, target: &'a str) -> Self {
        Self { target, ..self }
    }

    pub fn print(self) {
        let Self {
            title,
            ours,
            result,
            target,
            ..
        } = &self;
        let peer = self
            .peer
            .map(|(name, seconds)| format!("{name}, {seconds:.2} s"))
            .unwrap_or_default();
        let peak = ours
            .peak_mib
            .map(|peak| format!("{peak:.0}"))
            .unwrap_or_default();
        println!(
            "| {title} | {:.2} | {peak} | {peer} | {result} | {target} |",
            ours.wall
        );
    }
}
