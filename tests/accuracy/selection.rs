//! Which trials the arguments choose.

/// Whether a title such as `frozen/conda/geo/2022-11-01` is chosen. A filter is any run of its parts, such as `frozen`
/// or `conda/geo`, in which `*` stands for one part. With no filter, every title is chosen.
pub fn is_chosen(title: &str, filters: &[String]) -> bool {
    filters.is_empty() || filters.iter().any(|filter| matches(title, filter))
}

/// Returns a filter that chooses none of the titles, if there is one.
pub fn idle_filter<'a>(titles: &[String], filters: &'a [String]) -> Option<&'a String> {
    let mut filters = filters.iter();
    filters.find(|filter| !titles.iter().any(|title| matches(title, filter)))
}

fn matches(title: &str, filter: &str) -> bool {
    let parts: Vec<&str> = title.split('/').collect();
    let wanted: Vec<&str> = filter.split('/').collect();
    let fits = |run: &[&str]| {
        run.iter()
            .zip(&wanted)
            .all(|(part, wanted)| part == wanted || *wanted == "*")
    };
    parts.windows(wanted.len()).any(fits)
}
