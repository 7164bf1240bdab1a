//! Gets the blobs of one image from the cache or the registry. New layers can be read while they download.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::client::Client;
use super::pacing::Pacing;
use crate::common::blob::Blob;
use crate::common::error::{Result, bail};
use crate::common::in_progress::Delivery;
use crate::common::parallel::in_parallel;
use crate::common::process_limits;
use crate::common::progress::Progress;
use crate::formats::oci::digest::Digest;
use crate::formats::oci::manifest::Descriptor;
use crate::http::cache::Cache;
use crate::http::download::{Download, Watcher, blob_name};
use crate::http::partial_blob::PartialBlob;
use crate::input::oci;

const PARALLEL_DOWNLOADS: usize = 4;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// What the downloads of one image share.
pub struct BlobFetcher {
    pub client: Client,
    pub cache: Cache,
    pub progress: Progress,
    /// Whether fetched blobs keep their descriptors.
    /// An open blob outlives `cache clean`, but there may be more layers than file descriptors.
    pub keeps_blobs_open: bool,
}

impl BlobFetcher {
    /// Gets one blob, and returns once it is whole and verified. Returns `None` if the registry does not have it.
    pub fn fetch(&self, descriptor: &Descriptor) -> Result<Option<Blob>> {
        if let Some(blob) = oci::inline_data(descriptor)? {
            return Ok(Some(blob));
        }
        let mut told = 0;
        let mut tell_progress = |length: u64| {
            self.progress.advance(length.saturating_sub(told));
            told = told.max(length);
        };
        let blob = self.fetch_watched(&descriptor.digest()?, descriptor.size, &mut |partial| {
            tell_progress(partial.length());
            Ok(())
        })?;
        let Some(blob) = blob else { return Ok(None) };
        tell_progress(blob.size);

        // Mark it as checked, so that the scan does not hash it again.
        let (checked, delivery) = Blob::arriving(blob.size);
        delivery.finish(Ok(blob));
        Ok(Some(checked))
    }

    /// Returns one blob for each descriptor, or `None` where the registry lacks it.
    /// Layers that are not in the cache at all download in the background, and can be read meanwhile.
    pub fn fetch_layers(self, descriptors: &[Descriptor]) -> Result<Vec<Option<Blob>>> {
        let mut blobs = vec![None; descriptors.len()];
        let mut arriving: HashMap<(Digest, u64), Blob> = HashMap::new();
        let mut streamed = Vec::new();
        let mut awaited = Vec::new();
        // Go newest first, which is the order in which the scan needs them.
        for (index, descriptor) in descriptors.iter().enumerate().rev() {
            let digest = descriptor.digest()?;
            let Some(size) = self.size_to_stream(descriptor, &digest) else {
                awaited.push(index);
                continue;
            };
            let blob = arriving.entry((digest.clone(), size)).or_insert_with(|| {
                let (blob, delivery) = Blob::arriving(size);
                streamed.push(StreamedLayer {
                    digest,
                    size,
                    delivery,
                });
                blob
            });
            blobs[index] = Some(blob.clone());
        }

        let sizes = awaited.iter().filter_map(|&index| descriptors[index].size);
        self.progress
            .begin_stage("downloading", sizes.fold(0, u64::saturating_add));
        let fetched = in_parallel(&awaited, thread_count(), |&index| {
            self.fetch(&descriptors[index])
        })?;
        for (index, blob) in awaited.into_iter().zip(fetched) {
            blobs[index] = blob;
        }
        Stream::start(self, streamed);
        Ok(blobs)
    }

    /// Returns the size of a layer that can be read while it downloads, or `None` if it must be whole before it is
    /// used. Cached bytes may be damaged, and can be replaced only before they are read.
    fn size_to_stream(&self, descriptor: &Descriptor, digest: &Digest) -> Option<u64> {
        let is_inline = descriptor
            .data
            .as_ref()
            .is_some_and(|data| !data.is_empty());
        let is_foreign = descriptor
            .urls
            .as_ref()
            .is_some_and(|urls| !urls.is_empty());
        if is_inline || is_foreign || self.cache.has_some_of(digest) {
            return None;
        }
        descriptor.size
    }

    /// Gets a blob through the cache, and calls `watcher` each time that its download grows.
    fn fetch_watched(
        &self,
        digest: &Digest,
        size: Option<u64>,
        watcher: &mut Watcher,
    ) -> Result<Option<Blob>> {
        let download = |partial: &mut PartialBlob| {
            self.client.download(Download {
                digest: digest.clone(),
                size,
                partial,
                watcher: &mut *watcher,
            })
        };
        let blob = self.cache.fetch(digest, download, &self.progress)?;
        if blob.is_some()
            && !self.keeps_blobs_open
            && let Ok(closed) = Blob::closed(&self.cache.path_of(digest))
        {
            return Ok(Some(closed));
        }
        Ok(blob)
    }
}

fn thread_count() -> usize {
    PARALLEL_DOWNLOADS.min(process_limits::most_jobs())
}

/// A layer that the scan already holds as an arriving blob.
struct StreamedLayer {
    digest: Digest,
    size: u64,
    delivery: Delivery<Blob>,
}

/// The downloads that run behind the scan. They stop by themselves when the job has dropped its layers.
struct Stream {
    fetcher: BlobFetcher,
    layers: Vec<StreamedLayer>,
    pacing: Mutex<Pacing>,
}

impl Stream {
    /// Starts the downloads on a background thread. If no thread can start, it runs them before it returns.
    fn start(fetcher: BlobFetcher, layers: Vec<StreamedLayer>) {
        let sizes = layers.iter().map(|layer| layer.size).collect();
        let stream = Arc::new(Self {
            fetcher,
            layers,
            pacing: Mutex::new(Pacing::new(sizes, Instant::now())),
        });
        let shared = stream.clone();
        // Under `ulimit -u`, everything is downloaded before the scan.
        if thread::Builder::new()
            .spawn(move || shared.download_all())
            .is_err()
        {
            stream.download_all();
        }
    }

    fn download_all(&self) {
        let places: Vec<usize> = (0..self.layers.len()).collect();
        // A failure is delivered to the reader of that layer.
        let _ = in_parallel(&places, thread_count(), |&place| {
            let result = self.download(place);
            self.pacing().note_ended(place);
            self.layers[place].delivery.finish(result);
            Ok(())
        });
    }

    /// Downloads the layer at this place in the order, and shows each new part to its readers.
    fn download(&self, place: usize) -> Result<Blob> {
        let StreamedLayer {
            digest,
            size,
            delivery,
        } = &self.layers[place];
        self.wait_for_turn(place)?;
        let mut received = 0;
        let blob = self
            .fetcher
            .fetch_watched(digest, Some(*size), &mut |partial| {
                // Another process began it meanwhile, so it may yet have to start again.
                if !partial.is_resumed {
                    delivery.show_part(partial.so_far());
                }
                self.pacing()
                    .note_received(place, partial.length().saturating_sub(received));
                received = partial.length();
                self.wait_for_turn(place)
            })?;
        match blob {
            Some(blob) if blob.size == *size => Ok(blob),
            Some(blob) => bail!(
                "it is truncated or corrupt: it has {} bytes, not {size}",
                blob.size
            ),
            None => bail!("its {} is missing from the registry", blob_name(digest)),
        }
    }

    /// Waits until the pacing lets this download run. Fails once the job no longer needs the layer.
    fn wait_for_turn(&self, place: usize) -> Result<()> {
        while self.layers[place].delivery.is_awaited() {
            if self.pacing().may_run(place, Instant::now()) {
                return Ok(());
            }
            thread::sleep(POLL_INTERVAL);
        }
        bail!("the job has ended")
    }

    fn pacing(&self) -> MutexGuard<'_, Pacing> {
        self.pacing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
