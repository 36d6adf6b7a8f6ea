use std::{fmt, time::Duration};

/// Several measurements of one time. There is at least one.
#[derive(Default)]
pub struct Samples(Vec<Duration>);

impl Samples {
    pub fn add(&mut self, sample: Duration) {
        self.0.insert(self.0.partition_point(|other| *other < sample), sample);
    }

    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> Duration {
        self.0[(self.0.len() * percent).div_ceil(100).saturating_sub(1)]
    }

    /// Of the medians.
    pub fn ratio_to(&self, other: &Self) -> f64 {
        self.percentile(50).div_duration_f64(other.percentile(50))
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [least, median, most] = [0, 50, 100].map(|percent| self.percentile(percent).as_secs_f64());
        let digits = if median < 0.1 { 3 } else { 2 };
        write!(f, "{median:.digits$} s ({least:.digits$} to {most:.digits$}, of {})", self.0.len())
    }
}
