//! A value that one thread is still producing while other threads use the part that exists.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};

use super::error::{Error, Result};

/// The consumers' end. Once the last consumer has dropped it, the producer learns that it can stop.
#[derive(Debug)]
pub struct InProgress<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

#[derive(Debug)]
enum State<T> {
    NotBegun,
    Partial(T),
    Finished(Result<T>),
}

/// The producer's end. Dropping it unfinished delivers an error, so that no consumer waits for ever.
pub struct Delivery<T>(Weak<InProgress<T>>);

impl<T: Clone> InProgress<T> {
    /// Makes the two ends for a value that has not been begun.
    pub fn expect() -> (Arc<Self>, Delivery<T>) {
        let progress = Arc::new(Self {
            state: Mutex::new(State::NotBegun),
            changed: Condvar::new(),
        });
        let delivery = Delivery(Arc::downgrade(&progress));
        (progress, delivery)
    }

    /// Waits until the partial value satisfies `is_enough`, and returns it.
    /// Once the producer has finished, returns the final result instead.
    pub fn wait_until(&self, is_enough: impl Fn(&T) -> bool) -> Result<T> {
        let mut state = self.lock();
        loop {
            match &*state {
                State::Finished(result) => return result.clone(),
                State::Partial(part) if is_enough(part) => return Ok(part.clone()),
                _ => {}
            }
            state = self
                .changed
                .wait(state)
                .unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl<T> InProgress<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Delivery<T> {
    /// Whether any consumer still holds the other end.
    pub fn is_awaited(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Publishes the part that exists so far.
    pub fn show_part(&self, part: T) {
        self.set(State::Partial(part));
    }

    /// Publishes the final result. Later calls have no effect.
    pub fn finish(&self, result: Result<T>) {
        self.set(State::Finished(result));
    }

    /// Stores the state and wakes the consumers, unless the value is finished already.
    fn set(&self, new: State<T>) {
        let Some(progress) = self.0.upgrade() else {
            return;
        };
        let mut state = progress.lock();
        if !matches!(*state, State::Finished(_)) {
            *state = new;
            progress.changed.notify_all();
        }
    }
}

impl<T> Drop for Delivery<T> {
    fn drop(&mut self) {
        self.finish(Err(Error::new("it stopped arriving")));
    }
}
