//! What an entry scores by chance.
//!
//! Cosines mean different things for each embedder, and some frames and passages are near to every
//! query. So each entry's cosines with a bank of unrelated queries are measured once. A score is
//! the distance from the entry's own mean, in the standard deviation of its whole table.

/// One query on each line. A change needs a new `INDEX_VERSION`.
const QUERIES: &str = include_str!("background.txt");

/// The vectors of [`Background::queries`].
pub struct Background(pub Vec<Vec<f32>>);

impl Background {
    pub fn queries() -> Vec<String> {
        QUERIES.lines().map(String::from).collect()
    }

    /// The mean and the variance of the cosines with `vector`.
    pub fn chance(&self, vector: &[f32]) -> (f32, f32) {
        let cosine = |query: &Vec<f32>| query.iter().zip(vector).map(|(a, b)| a * b).sum();
        let cosines: Vec<f32> = self.0.iter().map(cosine).collect();
        let mean = cosines.iter().sum::<f32>() / cosines.len() as f32;
        let squares: f32 = cosines.iter().map(|cosine| (cosine - mean).powi(2)).sum();
        (mean, squares / cosines.len() as f32)
    }
}
