//! One answer that is dear to work out, kept while what it describes is changed in other ways.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};

/// Holds the latest answer. Whoever takes it decides whether it still holds.
#[derive(Default)]
pub struct Memo(Mutex<Option<Arc<dyn Any + Send + Sync>>>);

impl Memo {
    pub fn get_or_replace<T: Any + Send + Sync>(
        &self,
        still_holds: impl FnOnce(&T) -> bool,
        work_out: impl FnOnce() -> T,
    ) -> Arc<T> {
        let earlier = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        let earlier = earlier.and_then(|answer| answer.downcast::<T>().ok());
        let answer = earlier
            .filter(|answer| still_holds(answer))
            .unwrap_or_else(|| Arc::new(work_out()));
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(answer.clone());
        answer
    }
}
