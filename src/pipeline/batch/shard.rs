//! One task's share of a list.

use crate::common::error::{Result, bail};

/// Every `count`th item of a list, so that tasks can share it without talking to each other.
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
        if let Some((task, count)) = text.split_once('/')
            && let Ok(task) = task.trim().parse::<usize>()
            && let Ok(count) = count.trim().parse::<usize>()
            && count > 0
            && task <= count
        {
            let index = if task == 0 { count - 1 } else { task - 1 };
            return Ok(Self { index, count });
        }
        bail!("`{text}` is not a share such as 2/8")
    }

    /// The share of a task in a Slurm job array, or the whole outside one.
    pub fn of_slurm_task(variable: impl Fn(&str) -> Option<usize>) -> Result<Self> {
        let Some(task) = variable("SLURM_ARRAY_TASK_ID") else {
            return Ok(Self::WHOLE);
        };
        let first = variable("SLURM_ARRAY_TASK_MIN").unwrap_or(0);
        let step = variable("SLURM_ARRAY_TASK_STEP").unwrap_or(1).max(1);
        let index_of = |id: usize| Some(id.checked_sub(first)? / step);

        let last_index = variable("SLURM_ARRAY_TASK_MAX").and_then(index_of);
        let count_if_even = last_index.map(|last| last + 1);
        if let Some(count) = variable("SLURM_ARRAY_TASK_COUNT").or(count_if_even)
            && count_if_even.is_none_or(|even| even == count)
            && let Some(index) = index_of(task)
            && index < count
        {
            return Ok(Self { index, count });
        }
        bail!(
            "the tasks of this job array are not evenly numbered; pass --shard \"$SLURM_ARRAY_TASK_ID/N\""
        )
    }

    /// `position` counts the list's items from 0.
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
        let task = |id, min, max, step, count| {
            Shard::of_slurm_task(|name| match name {
                "SLURM_ARRAY_TASK_ID" => Some(id),
                "SLURM_ARRAY_TASK_MIN" => Some(min),
                "SLURM_ARRAY_TASK_MAX" => Some(max),
                "SLURM_ARRAY_TASK_STEP" => Some(step),
                "SLURM_ARRAY_TASK_COUNT" => Some(count),
                _ => None,
            })
        };
        assert_eq!(
            task(14, 10, 16, 2, 4).unwrap(),
            Shard { index: 2, count: 4 }
        );
        assert!(task(5, 1, 7, 1, 3).is_err());
        assert_eq!(Shard::of_slurm_task(|_| None).unwrap(), Shard::WHOLE);
    }
}
