//! One task's share of a list.

use crate::common::error::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shard {
    /// From 0.
    index: usize,
    count: usize,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// `I/N`. 0 is the same share as N, so tasks may be numbered from either.
    pub fn parse(text: &str) -> Result<Self> {
        match text
            .split_once('/')
            .map(|(task, count)| (task.trim().parse::<usize>(), count.trim().parse::<usize>()))
        {
            Some((Ok(task), Ok(count @ 1..))) if task <= count => Ok(Self {
                index: task.checked_sub(1).unwrap_or(count - 1),
                count,
            }),
            _ => bail!("`{text}` is not a share such as 2/8"),
        }
    }

    /// The share of a task in a Slurm job array, or the whole outside one.
    pub fn of_slurm_task(variable: impl Fn(&str) -> Option<usize>) -> Result<Self> {
        let of_array = |name: &str| variable(&format!("SLURM_ARRAY_TASK_{name}"));
        let Some(task) = of_array("ID") else {
            return Ok(Self::WHOLE);
        };
        let (first, step) = (
            of_array("MIN").unwrap_or(0),
            of_array("STEP").unwrap_or(1).max(1),
        );
        let span = of_array("MAX")
            .and_then(|last| last.checked_sub(first))
            .map(|span| span / step + 1);
        let index = task.checked_sub(first).map(|offset| offset / step);
        match (of_array("COUNT").or(span), index) {
            (Some(count), Some(index))
                if index < count && span.is_none_or(|span| span == count) =>
            {
                Ok(Self { index, count })
            }
            _ => bail!(
                "the tasks of this job array are not evenly numbered; pass --shard \"$SLURM_ARRAY_TASK_ID/N\""
            ),
        }
    }

    pub fn takes(self, position: usize) -> bool {
        position % self.count == self.index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_numbering_covers_every_line_once() {
        for tasks in [0..3, 1..4] {
            let shards: Vec<Shard> = tasks
                .map(|task| Shard::parse(&format!("{task}/3")).unwrap())
                .collect();
            assert!(
                (0..10).all(|line| shards.iter().filter(|shard| shard.takes(line)).count() == 1)
            );
        }
        assert!(Shard::parse("4/3").is_err() && Shard::parse("0/0").is_err());
    }

    #[test]
    fn follows_an_arrays_start_and_step() {
        let task = |values: [usize; 5]| {
            Shard::of_slurm_task(|name| {
                ["ID", "MIN", "MAX", "STEP", "COUNT"]
                    .iter()
                    .position(|end| name.ends_with(end))
                    .map(|at| values[at])
            })
        };
        assert_eq!(
            task([14, 10, 16, 2, 4]).unwrap(),
            Shard { index: 2, count: 4 }
        );
        assert!(task([5, 1, 7, 1, 3]).is_err());
        assert_eq!(Shard::of_slurm_task(|_| None).unwrap(), Shard::WHOLE);
    }
}
