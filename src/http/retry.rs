//! When to try a request again, and how long to wait first.

use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

use crate::common::error::{Error, Result, bail};
use crate::common::progress::Progress;

const MOST_TRIES: u32 = 5;
/// If a server asks for a longer wait than this, the job fails.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Once failed tries have taken this long in all, retrying stops early. Five timeouts are not worth waiting for.
const LONGEST_IN_VAIN: Duration = Duration::from_secs(35);
const PAUSE_BEFORE_RESUMING: Duration = Duration::from_millis(100);
/// The wait after the first failed try. It doubles with each further one.
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MOST_JITTER_MILLISECONDS: u64 = 250;

/// Why one try failed.
pub enum Failure {
    /// Worth another try, after the wait that the server asked for if it did.
    Transient {
        cause: String,
        asked_wait: Option<Duration>,
    },
    /// A download broke off after getting well ahead. A large layer may be cut any number of times.
    Interrupted,
    /// Another try would end in the same way.
    Permanent(Error),
}

impl Failure {
    pub fn transient(cause: impl Into<String>) -> Self {
        Self::Transient {
            cause: cause.into(),
            asked_wait: None,
        }
    }

    pub fn permanent(message: impl Display) -> Self {
        Self::Permanent(Error::new(message))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

/// Calls `attempt` until it succeeds, fails permanently or runs out of tries, with a growing wait in between.
/// `awaited` says in messages what the request is for, such as "the manifest".
pub fn with_retries<T>(
    awaited: &str,
    progress: &Progress,
    mut attempt: impl FnMut() -> Result<T, Failure>,
) -> Result<T> {
    let mut tries = 0;
    let mut in_vain = Duration::ZERO;
    loop {
        let began = Instant::now();
        let (cause, asked_wait) = match attempt() {
            Ok(result) => return Ok(result),
            Err(Failure::Permanent(error)) => return Err(error),
            Err(Failure::Transient { cause, asked_wait }) => (cause, asked_wait),
            Err(Failure::Interrupted) => {
                tries = 0;
                in_vain = Duration::ZERO;
                std::thread::sleep(PAUSE_BEFORE_RESUMING);
                continue;
            }
        };
        tries += 1;
        in_vain += began.elapsed();
        if tries == MOST_TRIES || (tries > 1 && in_vain > LONGEST_IN_VAIN) {
            bail!("cannot get {awaited}: {cause} (tried {tries} times)");
        }
        if let Some(asked) = asked_wait
            && asked > LONGEST_WAIT
        {
            bail!(
                "{cause}; it asks to wait {} s, so try again then",
                asked.as_secs()
            );
        }
        let backoff = FIRST_BACKOFF * 2_u32.pow(tries - 1);
        let wait = asked_wait.unwrap_or(backoff) + jitter();
        let seconds = wait.as_secs_f32();
        progress.warn(&format!(
            "waiting for {awaited}: {cause}; trying again in {seconds:.1} s"
        ));
        std::thread::sleep(wait);
    }
}

/// Returns a short random time, which keeps the tasks of a job array from retrying all at once.
fn jitter() -> Duration {
    let random = RandomState::new().hash_one(0);
    Duration::from_millis(random % MOST_JITTER_MILLISECONDS)
}

/// Parses the value of `Retry-After`, which is a number of seconds or an HTTP date.
pub fn asked_wait(value: &str) -> Option<Duration> {
    if let Ok(seconds) = value.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let until = DateTimeParser::new().parse_timestamp(value).ok()?;
    let wait = Timestamp::now().duration_until(until);
    // A date in the past asks for no wait.
    Some(wait.try_into().unwrap_or(Duration::ZERO))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        assert_eq!(asked_wait("3"), Some(Duration::from_secs(3)));
        assert_eq!(
            asked_wait("Wed, 21 Oct 2015 07:28:00 GMT"),
            Some(Duration::ZERO)
        );
        assert!(asked_wait("Fri, 01 Jan 2100 00:00:00 GMT").unwrap() > LONGEST_WAIT);
    }
}
