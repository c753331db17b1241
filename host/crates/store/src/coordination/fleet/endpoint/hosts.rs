//! Splits a URL with several hosts, in either of libpq's forms, since a URL parser takes only one.

/// In the order in which they are written.
pub fn one_url_each(url: &str) -> Vec<String> {
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let listed = |name: &str| {
        let list = query.split('&').filter_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).next_back();
        list.map_or(0, |list| list.split(',').count())
    };
    let start = address.find("://").map_or(0, |at| at + 3);
    let end = address[start..].find('/').map_or(address.len(), |at| start + at);
    let start = address[..end].rfind('@').map_or(start, |at| at + 1);
    let hosts = &address[start..end];
    let count = hosts.split(',').count().max(listed("host")).max(listed("hostaddr"));
    if count == 1 {
        return vec![url.into()];
    }
    let one = |index: usize| {
        // A single value, such as one port, counts for every host.
        let pick = |list: &str| list.split(',').nth(index).unwrap_or(list).to_owned();
        let pairs = query.split('&').map(|pair| match pair.split_once('=') {
            Some((name @ ("host" | "hostaddr" | "port"), list)) => format!("{name}={}", pick(list)),
            _ => pair.into(),
        });
        format!("{}{}{}?{}", &address[..start], pick(hosts), &address[end..], Vec::from_iter(pairs).join("&"))
    };
    (0..count).map(one).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_gets_the_rest_of_the_url() {
        assert_eq!(one_url_each("postgres://u:a,b@h/d"), ["postgres://u:a,b@h/d"]);
        assert_eq!(
            one_url_each("postgres://u:a,b@one:1,[::1]/d?options=x,y"),
            ["postgres://u:a,b@one:1/d?options=x,y", "postgres://u:a,b@[::1]/d?options=x,y"]
        );
        assert_eq!(
            one_url_each("postgres:///d?host=/a,b&port=7"),
            ["postgres:///d?host=/a&port=7", "postgres:///d?host=b&port=7"]
        );
    }
}
