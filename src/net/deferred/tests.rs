use std::time::Duration;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    time::timeout,
};

use super::*;

const PATIENCE: Duration = Duration::from_secs(20);

async fn pair() -> io::Result<(DeferredSocket, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let near = TcpStream::connect(listener.local_addr()?).await?;
    Ok((DeferredSocket::new(near), listener.accept().await?.0))
}

async fn all_of(mut socket: TcpStream) -> io::Result<Vec<u8>> {
    let mut received = Vec::new();
    timeout(PATIENCE, socket.read_to_end(&mut received)).await??;
    Ok(received)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn writes_of_any_size_arrive_in_order_on_more_sockets_than_a_queue_takes() -> io::Result<()> {
    let mut checks = tokio::task::JoinSet::new();
    for seed in 0..2 * QUEUED_SOCKETS as u64 {
        let (mut near, far) = pair().await?;
        let mut random = fastrand::Rng::with_seed(seed);
        let sent: Vec<u8> = (0..100_000).map(|place| (place % 251) as u8).collect();
        checks.spawn(async move {
            let received = tokio::spawn(all_of(far));
            let mut rest = &sent[..];
            while !rest.is_empty() {
                let longest = if random.bool() { 100 } else { 2 * HELD_BYTES };
                rest = &rest[near.write(&rest[..random.usize(1..longest).min(rest.len())]).await?..];
                if random.bool() {
                    tokio::task::yield_now().await;
                }
            }
            near.shutdown().await?;
            assert!(received.await?? == sent);
            io::Result::Ok(())
        });
    }
    checks.join_all().await.into_iter().collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn what_was_flushed_is_sent_although_the_socket_is_dropped() -> io::Result<()> {
    let (mut near, far) = pair().await?;
    near.write_all(b"last words").await?;
    near.flush().await?;
    drop(near);
    assert_eq!(all_of(far).await?, b"last words");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn what_a_full_socket_left_behind_is_sent_while_its_writer_only_reads() -> io::Result<()> {
    let (mut near, mut far) = pair().await?;
    let mut sent = 0;
    while let Ok(written) = timeout(Duration::from_millis(300), near.write(&[0; 4000])).await {
        sent += written?;
        tokio::task::yield_now().await;
        tokio::task::yield_now().await;
    }
    assert!(!near.0.lock().held.is_empty());
    tokio::spawn(async move {
        far.read_exact(&mut vec![0; sent]).await?;
        far.write_u8(7).await
    });
    assert_eq!(timeout(PATIENCE, near.read_u8()).await??, 7);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_shutdown_waits_for_what_a_full_socket_left_behind() -> io::Result<()> {
    let (mut near, far) = pair().await?;
    let mut sent = 0;
    while let Ok(written) = timeout(Duration::from_millis(300), near.write(&[0; 4000])).await {
        sent += written?;
        tokio::time::sleep(Duration::ZERO).await;
    }
    assert!(!near.0.lock().held.is_empty());
    let received = tokio::spawn(all_of(far));
    near.shutdown().await?;
    drop(near);
    assert_eq!(received.await??.len(), sent);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_writer_learns_that_the_other_side_has_gone() -> io::Result<()> {
    let (mut near, far) = pair().await?;
    drop(far);
    let writing = async {
        while near.write_all(b"x").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(1)).await;
            assert!(near.0.lock().held.len() <= 1);
        }
    };
    Ok(timeout(PATIENCE, writing).await?)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_reset_that_a_queue_met_does_not_read_as_an_orderly_end() -> io::Result<()> {
    let (mut near, far) = pair().await?;
    far.set_zero_linger()?;
    drop(far);
    near.write_all(b"late").await?;
    tokio::time::sleep(Duration::from_millis(50)).await;
    assert_eq!(near.read(&mut [0]).await.map_err(|error| error.kind()), Err(io::ErrorKind::ConnectionReset));
    Ok(())
}
