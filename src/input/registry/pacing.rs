//! Decides how many layers download at once.
//!
//! Layers are converted in a fixed order, so the first that is incomplete should have the whole link. But where each
//! connection is slow and the link is not, others can run beside it for free. Only trying tells the two apart: now and
//! then the first download's speed is measured alone, and then in company.

use std::time::{Duration, Instant};

use crate::common::limits::MIB;

/// A download always runs when less than this is still to come before it, which hides the wait for its first byte.
const LEAD_BYTES: u64 = 4 * MIB;
const TRIAL_TIME: Duration = Duration::from_millis(500);
/// How long a verdict holds before the next trial.
/// It is short enough that a paused download neither loses its connection nor looks stalled to another process.
const VERDICT_TIME: Duration = Duration::from_secs(6);
/// In company, the first download must keep this share of its speed.
const TOLERATED_SPEED: f64 = 0.75;

/// The downloads of one image, by their place in the order in which they are needed.
pub struct Pacing {
    missing_bytes: Vec<u64>,
    phase: PacingState,
    phase_began: Instant,
    /// What the first incomplete download has received in this phase.
    bytes_of_first: u64,
}

#[derive(Clone, Copy)]
enum PacingState {
    TryingAlone,
    TryingInCompany { speed_alone: f64 },
    Alone,
    InCompany,
}

impl Pacing {
    pub fn new(sizes: Vec<u64>, now: Instant) -> Self {
        Self {
            missing_bytes: sizes,
            phase: PacingState::TryingAlone,
            phase_began: now,
            bytes_of_first: 0,
        }
    }

    pub fn note_received(&mut self, place: usize, bytes: u64) {
        if self.missing_before(place) == 0 {
            self.bytes_of_first += bytes;
        }
        self.missing_bytes[place] = self.missing_bytes[place].saturating_sub(bytes);
    }

    /// Records that a download has ended, whether it succeeded or not.
    pub fn note_ended(&mut self, place: usize) {
        self.missing_bytes[place] = 0;
    }

    /// Whether the download at this place may receive bytes now.
    pub fn may_run(&mut self, place: usize, now: Instant) -> bool {
        self.advance_phase(now);
        let allows_company = matches!(
            self.phase,
            PacingState::TryingInCompany { .. } | PacingState::InCompany
        );
        allows_company || self.missing_before(place) < LEAD_BYTES
    }

    /// Returns how many bytes the downloads before this place still lack.
    fn missing_before(&self, place: usize) -> u64 {
        let earlier = self.missing_bytes[..place].iter().copied();
        earlier.fold(0, u64::saturating_add)
    }

    /// Moves to the next phase once the current one has had its time. The two trials' speeds decide the verdict.
    fn advance_phase(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.phase_began);
        let duration = match self.phase {
            PacingState::TryingAlone | PacingState::TryingInCompany { .. } => TRIAL_TIME,
            PacingState::Alone | PacingState::InCompany => VERDICT_TIME,
        };
        if elapsed < duration {
            return;
        }
        let speed = self.bytes_of_first as f64 / elapsed.as_secs_f64();
        self.phase = match self.phase {
            PacingState::TryingAlone => PacingState::TryingInCompany { speed_alone: speed },
            PacingState::TryingInCompany { speed_alone }
                if speed < TOLERATED_SPEED * speed_alone =>
            {
                PacingState::Alone
            }
            PacingState::TryingInCompany { .. } => PacingState::InCompany,
            PacingState::Alone | PacingState::InCompany => PacingState::TryingAlone,
        };
        self.phase_began = now;
        self.bytes_of_first = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simulates three layers of 100 MiB, and returns after how many tenths of a second each is complete.
    fn finishing_times(link_per_tenth: u64, connection_per_tenth: u64) -> Vec<u32> {
        let began = Instant::now();
        let mut pacing = Pacing::new(vec![100 * MIB; 3], began);
        let mut times = vec![0; 3];
        for tenth in 0..1000 {
            let now = began + Duration::from_millis(100) * tenth;
            let running: Vec<usize> = (0..3)
                .filter(|&place| pacing.missing_bytes[place] > 0 && pacing.may_run(place, now))
                .collect();
            for &place in &running {
                let share = link_per_tenth / running.len() as u64;
                pacing.note_received(place, share.min(connection_per_tenth));
                times[place] = tenth + 1;
            }
        }
        times
    }

    #[test]
    fn a_slow_link_goes_to_the_layer_that_is_needed_first() {
        let times = finishing_times(MIB, u64::MAX);
        assert!(
            times[0] < 115 && times[1] < 215 && times[2] < 305,
            "{times:?}"
        );
    }

    #[test]
    fn slow_connections_run_side_by_side() {
        let times = finishing_times(u64::MAX, MIB);
        assert!(times[0] == 100 && times[2] < 115, "{times:?}");
    }
}
