use super::*;
use crate::sheet::decode;

fn list(text: &str) -> Result<PriceList, String> {
    PriceList::parse(Path::new("p.csv"), text)
}

fn prices(bytes: &[u8]) -> Result<Vec<(String, f64)>, String> {
    let found = list(&decode(bytes))?.prices.into_iter();
    Ok(found
        .map(|price| {
            (price.selects.gpu_model.unwrap().to_uppercase(), price.price_per_hour.unwrap())
        })
        .collect())
}

#[test]
fn files_as_spreadsheets_save_them_give_the_same_prices() {
    let plain = "gpu_model,price_per_hour\nA100,3.67\nH100,1200.5\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [&[u8]; 6] = [
        plain.as_bytes(),
        &utf16,
        b"\xef\xbb\xbfGPU Model,Price per hour,note\r\nA100,$3.67,\r\n\r\nH100,\"$1,200.50\",x",
        b"Prices 2026;\n;\ngpu_model;price_per_hour\nA100;3,67 \x80\nH100;1.200,5 \x80\n",
        b"price_per_hour\tgpu_model\r 3.67 \t A100 \r1200.5\tH100\r",
        b"# list prices\ngpu_model, price_per_hour\n# old\nA100, 3.67\nH100, 1200.5,\n",
    ];
    for file in files {
        assert_eq!(prices(file), Ok(vec![("A100".into(), 3.67), ("H100".into(), 1200.5)]));
    }
}

#[test]
fn a_bad_line_is_named() {
    for (line, problem) in [
        ("A100,3,67", "more cells"),
        ("A100,\"1,234\"", "decimals or thousands"),
        ("A100,-1", "not a price"),
        ("A100,NaN", "not a price"),
        ("A100,\"3\nH100,4", "never closed"),
        ("A100,EUR 3", "second currency"),
        (",3", "gpu_model is empty"),
        ("A100,€3", "second currency"),
    ] {
        let error =
            prices(format!("gpu_model,price_per_hour\nT4,$1\n\n{line}").as_bytes()).unwrap_err();
        assert!(error.starts_with("line 4: ") && error.contains(problem), "{error}");
    }
    assert!(prices(b"model,price\nA100,3").unwrap_err().contains("no header"));
}

#[test]
fn other_spellings_say_the_same_and_have_the_same_hash() {
    let plain = "gpu_model,host,instance_type,capacity_type,valid_from,valid_to,currency,per,price_per_hour\n\
                 A10G,,g5.xlarge,spot,2026-03-01,2026-03-31,EUR,node,0.4\n,n1,,on-demand,,,EUR,gpu,2";
    let typed = "sep=;\nGPU;Node name;Machine type;Spot;Start date;End date;Price per;Hourly price (EUR)\n\
                 *;N1;;no;;;;2,00/h\na10g;*;G5.xlarge;TRUE;01/03/2026;31/03/2026;Per instance;0,40 €";
    let two_columns = "model,hostname,instance_type,lifecycle,from,until,price_per_node_hour,price_per_gpu_hour\n\
                 A10G,,g5.xlarge,Spot,1.3.2026,31 Mar 2026,EUR 0.4,\n,n1,,OnDemand,,,,2";
    let hash = |text: &str| list(text).unwrap().fingerprint();
    assert_eq!([hash(typed), hash(two_columns)], [hash(plain), hash(plain)]);
    for (old, new) in [("0.4", "0.41"), ("node", "gpu"), ("03-31", "03-30"), ("EUR", "USD")] {
        assert_ne!(hash(&plain.replace(old, new)), hash(plain), "{new}");
    }
}

#[test]
fn a_spreadsheets_error_is_no_comment() {
    for cell in ["#N/A", "#DIV/0!", "#NAME?"] {
        let error =
            list(&format!("price_per_hour,gpu_model\n#2,A100\n1,T4\n{cell},L4")).unwrap_err();
        assert!(error.starts_with("line 4: ") && error.contains(cell), "{error}");
    }
}

#[test]
fn a_bad_optional_cell_is_named() {
    for (column, cell, problem) in [
        ("capacity_type", "sopt", "spot or on-demand"),
        ("per", "rack", "gpu or node"),
        ("unit", "node-month", "gpu or node"),
        ("currency", "money", "not a currency"),
        ("currency", "EUR", "second currency"),
        ("valid_from", "01/02/2026", "day or the month first"),
        ("valid_from,valid_to", "2026-03-02,2026-03-01", "not after valid_from"),
        ("price_per_node_hour,per", "8,node", "two prices"),
        ("start_date", "2026-02-30", "not a date"),
    ] {
        let error = list(&format!("gpu_model,price_per_hour,{column}\nT4,$1,{cell}")).unwrap_err();
        assert!(error.starts_with("line 2: ") && error.contains(problem), "{error}");
    }
}

#[test]
fn misspelt_selectors_and_empty_prices_are_warned_of_and_notes_are_not() {
    let text = "gpu_model,price_per_hour,regoin,instnce_typ,note,cost,gpu_hours,unit\nT4,1,,,,,,USD/hour\nL4,";
    let warnings = list(text).unwrap().warnings;
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    for (warning, part) in
        warnings.iter().zip(["meant as region", "meant as instance_type", "line 3 has no price"])
    {
        assert!(warning.contains(part), "{warning}");
    }
    assert!(list("gpu_model,price_per_hour\nT4,").unwrap_err().contains("no prices"));
}

#[test]
fn a_column_of_notes_changes_no_price_whatever_its_title() {
    let plain = list("gpu_model,price_per_hour\nT4,1").unwrap().fingerprint();
    for (title, cell, warning) in [
        ("basis", "list price", "read as per"),
        ("from", "the vendor's page", "read as valid_from"),
        ("capacity", "16 GB", "read as capacity_type"),
        ("pricing model", "1-year plan", "read as capacity_type"),
        ("spot", "0.42", "read as spot"),
        ("server", "DGX", "selects nothing"),
        ("price_per_node_hour", "8", "the GPU's is used"),
        ("charged", "per node", "meant as per"),
        ("tier", "Spot", "meant as capacity_type"),
    ] {
        let noted = list(&format!("gpu_model,price_per_hour,{title}\nT4,1,{cell}")).unwrap();
        assert_eq!(noted.fingerprint(), plain, "{title}");
        assert!(matches!(&noted.warnings[..], [only] if only.contains(warning)), "{noted:?}");
    }
}

#[test]
fn columns_may_be_named_by_what_they_choose_between() {
    let hash = |text: &str| list(text).unwrap().fingerprint();
    let plain = hash("gpu_model,capacity_type,per,currency,price_per_hour\nT4,spot,node,USD,1");
    for text in [
        "GPU model,Spot or on-demand,Per GPU or per node,Currency,Price per hour\nT4,Spot,per node,USD ($),1",
        "gpu_model;spot;per_node;currency;price_per_hour\nT4;VERDADERO;oui;usd;1",
    ] {
        assert_eq!(hash(text), plain, "{text}");
    }
}

#[test]
fn without_a_column_for_ends_a_price_lasts_until_the_next() {
    let hash = |text: &str| list(text).unwrap().fingerprint();
    assert_eq!(
        hash(
            "gpu_model,price_per_hour,effective_date\nT4,3,2026-03-01 12:00\nT4,1,2026-01-01\nT4,2,2026-02-01\nT4,9,\nL4,4,2026-01-05"
        ),
        hash(
            "gpu_model,price_per_hour,valid_from,valid_to\nT4,1,2026-01-01,2026-01-31\nT4,2,2026-02-01,2026-03-01 12:00\nT4,3,2026-03-01 12:00,\nT4,9,,\nL4,4,2026-01-05,"
        )
    );
}
