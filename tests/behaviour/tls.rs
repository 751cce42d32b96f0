use lily::prelude::*;
use lily_tests::{Client, Protocol, Raw, Served, app, certificate, eventually, logged, ms};

#[tokio::test]
async fn with_no_word_on_tls_the_build_fails_and_names_both_fixes() {
    let _ = app("routing");
    let error =
        AppBuilder::new("127.0.0.1:0").group("routing").build().await.unwrap_err().to_string();
    for fix in [".tls(", "[tls]", ".tls_disabled()", "tls = false"] {
        assert!(error.contains(fix), "{error}");
    }
}

#[tokio::test]
async fn pem_files_that_the_configuration_names_are_served_as_editors_save_them() {
    let _ = app("routing");
    let (folder, (certificate, key)) = (tempfile::tempdir().unwrap(), certificate());
    let write = |name: &str, text: String| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    };
    let certificate = write("cert.pem", format!("\u{feff}{}", certificate.replace('\n', "\r\n")));
    let key = write("key.pem", format!("Bag Attributes\n\n{}", key.trim_end()));
    let toml = write("lily.toml", format!("[tls]\ncertificate = {certificate:?}\nkey = {key:?}"));
    let app =
        AppBuilder::new("127.0.0.1:0").group("routing").config_file(toml).build().await.unwrap();
    tokio::spawn(app.start_with_cancellation(CancellationToken::new()));
    for protocol in [Protocol::Http1Tls, Protocol::Http2Tls] {
        let mut client = Client::connect(app.listening().await.unwrap(), protocol).await;
        assert_eq!(client.call("GET /files").await.text().await, "list");
    }
    app.close().await.unwrap();
}

#[tokio::test]
async fn a_certificate_that_cannot_be_used_fails_the_build_without_showing_the_key() {
    let (certificate, key) = certificate();
    let other_key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    for (tls, cause) in [
        (
            Tls::from_pem_files("absent.pem", "absent.key"),
            "cannot read the TLS certificate `absent.pem`",
        ),
        (Tls::from_pem_files(&key, &key), "where a file's name belongs"),
        (Tls::from_pem(key.clone(), certificate.clone()), "holds no unencrypted certificate"),
        (
            Tls::from_pem(certificate.clone(), certificate.clone()),
            "holds no unencrypted private key",
        ),
        (Tls::from_pem(certificate.clone(), &key[..100]), "damaged"),
        (Tls::from_pem(certificate, other_key), "does not belong to"),
    ] {
        let error = app("routing").tls(tls).build().await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains(&key[30..60]), "{error}");
    }
}

#[tokio::test]
async fn a_silent_or_plain_client_on_the_tls_port_holds_up_no_one() {
    let served = Served::start(Protocol::Http1Tls, app("routing")).await;
    let _silent = Raw::connect(served.address, Protocol::Http1).await;
    let mut plain = Raw::connect(served.address, Protocol::Http1).await;
    assert!(
        !plain.send("GET /files HTTP/1.1\r\nhost: a\r\n\r\n").await.rest().await.0.contains("list")
    );
    assert_eq!(served.fetch("GET /files").await.0, 200);
    served.stop().await;
}

#[tokio::test]
async fn a_handshake_that_never_comes_is_closed_at_the_head_timeout() {
    let served = Served::start(
        Protocol::Http1Tls,
        app("routing").settings(|s| s.server.head_timeout = ms(50)),
    )
    .await;
    assert_eq!(Raw::connect(served.address, Protocol::Http1).await.rest().await.0, "");
    served.stop().await;
}

#[tokio::test]
async fn a_new_certificate_is_taken_up_and_a_bad_one_leaves_the_old_in_use() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("both.pem");
    let untrusted = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    std::fs::write(&file, untrusted.cert.pem() + &untrusted.signing_key.serialize_pem()).unwrap();
    let builder = app("routing").tls(Tls::from_pem_files(&file, &file));
    let app = builder.settings(|s| s.server.tls_reload = ms(10)).build().await.unwrap();
    tokio::spawn(app.start_with_cancellation(CancellationToken::new()));
    let address = app.listening().await.unwrap();
    let is_trusted = async || Client::try_connect(address, Protocol::Http2Tls, 1).await.is_ok();
    assert!(!is_trusted().await);

    let (certificate, key) = certificate();
    std::fs::write(&file, certificate + &key).unwrap();
    eventually("the new certificate", async { while !is_trusted().await {} }).await;

    std::fs::write(&file, untrusted.cert.pem() + &key).unwrap();
    let refusal = format!("{}` does not belong to", file.display());
    eventually("the refusal", async {
        while logged(&refusal).is_empty() {
            assert!(is_trusted().await);
        }
    })
    .await;
    assert!(is_trusted().await);
    app.close().await.unwrap();
}
