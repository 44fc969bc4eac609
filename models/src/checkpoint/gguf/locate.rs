//! Chooses a model's GGUF files, with its `mmproj`, among those of a folder or a repository.

use std::sync::LazyLock;

use regex::Regex;

/// As llama.cpp chooses.
pub const USUAL: &str = "Q4_K_M";
/// The vision tower is small, so the most exact one is taken. BF16 is half the size of F16 on a CPU.
const TOWER_TYPES: [&str; 4] = ["bf16", "f16", "f32", "q8_0"];

static SHARD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)-\d{5}-of-(\d{5})\.gguf$").expect("it is valid"));
static QUANTISATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(?:^|[-._])((?:ud-)?(?:[it]?q\d\w*|b?f(?:p?16|32)|mxfp4\w*))$")
        .expect("it is valid")
});

pub fn is_gguf(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with(".gguf")
}

/// The path of `file` less its ending and the number of its shard.
fn stem(file: &str) -> &str {
    &file[..SHARD
        .find(file)
        .map_or(file.len() - ".gguf".len(), |it| it.start())]
}

fn base_name(file: &str) -> String {
    stem(file)
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .to_ascii_lowercase()
}

fn is_tower(file: &str) -> bool {
    base_name(file).contains("mmproj")
}

/// Such as `Q4_K_M`, or all of the file's name if that has no such ending.
fn quantisation(file: &str) -> String {
    let name = base_name(file);
    let found = QUANTISATION.captures(&name).map(|it| it[1].to_string());
    found.unwrap_or(name).to_ascii_uppercase()
}

/// The words of a file's name that say which model it is of.
fn model_name(file: &str) -> Vec<String> {
    let name = base_name(file).replace("mmproj", "");
    let name = QUANTISATION.replace(&name, "");
    let words = name.split(|c: char| !c.is_alphanumeric());
    (words
        .filter(|word| !["", "model"].contains(word))
        .map(String::from))
    .collect()
}

pub enum Wanted<'a> {
    File(&'a str),
    Quantisation(&'a str),
    /// The only model there is, or else the usual quantisation.
    Any,
}

/// The model's shards and then its `mmproj`, or else what is wrong and the remedy.
pub fn choose(files: &[String], wanted: &Wanted) -> Result<Vec<String>, String> {
    let mut files = Vec::from_iter(files.iter().map(String::as_str).filter(|it| is_gguf(it)));
    files.sort_unstable();
    let (towers, mut models): (Vec<&str>, Vec<&str>) = files.iter().partition(|it| is_tower(it));
    models.dedup_by_key(|file| stem(file));
    let named = |name: &str| {
        let is_it = |file: &&str| {
            quantisation(file).eq_ignore_ascii_case(name) || file.eq_ignore_ascii_case(name)
        };
        Vec::from_iter(models.iter().copied().filter(is_it))
    };
    let matching = match wanted {
        Wanted::File(file) if is_tower(file) => {
            return Err("it is a vision tower; give the model's own GGUF file, beside it".into());
        }
        Wanted::File(file) => vec![*file],
        Wanted::Quantisation(name) => named(name),
        Wanted::Any if models.len() == 1 => models.clone(),
        Wanted::Any => named(USUAL),
    };
    let model = match matching[..] {
        [model] => model,
        [] if models.is_empty() => return Err("it has no GGUF file of a model".into()),
        [] => {
            let names = Vec::from_iter(models.iter().map(|file| quantisation(file))).join(", ");
            return Err(format!(
                "choose one of its quantisations after a colon: {names}"
            ));
        }
        _ => {
            return Err(format!(
                "name one of these files after a colon: {}",
                matching.join(", ")
            ));
        }
    };

    let mut chosen = Vec::from_iter(files.iter().copied().filter(|it| stem(it) == stem(model)));
    let count = SHARD.captures(model).map_or(Ok(1), |it| it[1].parse());
    if let Some(count) = count.ok().filter(|count| *count != chosen.len()) {
        let found = chosen.len();
        return Err(format!(
            "{found} of its {count} shards are there; copy all into one folder"
        ));
    }
    // One that is named for this model comes before one that is named for none, or for a part of
    // its name, as the base's is beside a fine-tune.
    let words = model_name(model);
    let shares = |tower: &&str| words.starts_with(&model_name(tower));
    let rank = |tower: &&str| {
        let kind = TOWER_TYPES
            .iter()
            .position(|it| quantisation(tower).eq_ignore_ascii_case(it));
        (
            usize::MAX - model_name(tower).len(),
            kind.unwrap_or(usize::MAX),
        )
    };
    let are_of_one_model = |files: &[&str]| {
        files
            .iter()
            .all(|it| model_name(it) == model_name(files[0]))
    };
    let is_alone = are_of_one_model(&towers) && are_of_one_model(&models);
    let tower = (towers.iter().copied().filter(|it| is_alone || shares(it))).min_by_key(rank);
    chosen.push(tower.ok_or_else(|| match towers.is_empty() {
        true => "there is no mmproj file beside it, which holds the vision tower; download the one that is published with it".to_string(),
        false => format!(
            "it is unclear whether {} is its vision tower; put the model and its mmproj file in a folder of their own",
            towers.join(" or ")
        ),
    })?);
    Ok(chosen.into_iter().map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(files: &str, wanted: Wanted) -> String {
        let files = Vec::from_iter(files.split(' ').map(String::from));
        choose(&files, &wanted).map_or_else(|error| error, |files| files.join(" "))
    }

    #[test]
    fn each_publisher_names_its_files_in_a_way_that_is_understood() {
        let files = "README.md M-8B-Q8_0.gguf M-8B-Q4_K_M.gguf M-8B-UD-Q4_K_XL.gguf mmproj-F32.gguf mmproj-F16.gguf BF16/M-8B-BF16-00002-of-00002.gguf BF16/M-8B-BF16-00001-of-00002.gguf";
        let of = |name| chosen(files, Wanted::Quantisation(name));
        assert_eq!(
            chosen(files, Wanted::Any),
            "M-8B-Q4_K_M.gguf mmproj-F16.gguf"
        );
        assert_eq!(of("ud-q4_k_xl"), "M-8B-UD-Q4_K_XL.gguf mmproj-F16.gguf");
        assert!(of("BF16").starts_with("BF16/M-8B-BF16-00001-of-00002.gguf BF16/M-8B-BF16-00002"));
        assert!(of("Q4_K").ends_with("BF16, Q4_K_M, Q8_0, UD-Q4_K_XL"));

        let mixed = "a-2b.Q8_0.gguf a-2b.mmproj-Q8_0.gguf a-2b.mmproj-f16.gguf b_4b-Q8_0.gguf mmproj-b_4b-f16.gguf c-Q8_0.gguf d-00001-of-00003.gguf";
        let of = |file| chosen(mixed, Wanted::File(file));
        assert_eq!(of("a-2b.Q8_0.gguf"), "a-2b.Q8_0.gguf a-2b.mmproj-f16.gguf");
        assert_eq!(of("b_4b-Q8_0.gguf"), "b_4b-Q8_0.gguf mmproj-b_4b-f16.gguf");
        assert!(of("c-Q8_0.gguf").contains("unclear"));
        assert!(of("d-00001-of-00003.gguf").contains("1 of its 3 shards"));
        assert!(of("mmproj-b_4b-f16.gguf").contains("is a vision tower"));
        assert!(chosen(mixed, Wanted::Quantisation("q8_0")).contains("name one of these files"));
    }
}
