//! A fixed random subset, drawn as published ones are: by pandas's `sample(n, random_state=42)`.

use rand_mt::Mt;

const SEED: u32 = 42;

/// For each of `count` rows, whether it is among the `size` drawn.
pub fn draw(count: usize, size: usize) -> Vec<bool> {
    let mut is_drawn = vec![false; count];
    for position in permutation(count).into_iter().take(size) {
        is_drawn[position] = true;
    }
    is_drawn
}

/// As NumPy's `RandomState.permutation`, which draws masked bits until they are in range.
fn permutation(count: usize) -> Vec<usize> {
    let (mut random, mut order) = (Mt::new(SEED), Vec::from_iter(0..count));
    for last in (1..count).rev() {
        let mask = (last + 1).next_power_of_two() - 1;
        let other = loop {
            let drawn = random.next_u32() as usize & mask;
            if drawn <= last {
                break drawn;
            }
        };
        order.swap(last, other);
    }
    order
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_permutation_is_numpys() {
        let numpy = [1591, 943, 869, 162, 1271, 70, 247, 322];
        assert_eq!(super::permutation(1800)[..8], numpy);
    }
}
