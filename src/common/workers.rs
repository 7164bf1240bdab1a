//! Runs tasks on as many threads as can be had, which may be none. The caller takes results in the order it needs.

use std::thread;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};

use super::error::{Error, Result};

type Task<Tool> = Box<dyn FnOnce(&mut Tool) + Send>;

/// Threads that each keep one tool, such as a compressor. The caller bounds how many tasks are outstanding.
pub struct Workers<Tool> {
    tasks: Sender<Task<Tool>>,
    /// The tool for running tasks on the caller's thread, if no worker thread could be started.
    own_tool: Option<Tool>,
}

/// The result of a task that may still be running.
pub struct Pending<T>(Receiver<T>);

impl<T> Pending<T> {
    pub fn wait(self) -> Result<T> {
        self.0
            .recv()
            .map_err(|_| Error::new("a worker thread stopped"))
    }
}

impl<Tool: Send + 'static> Workers<Tool> {
    /// Starts up to `threads` threads, each with a tool of its own. They end when the result is dropped.
    pub fn start(threads: usize, make_tool: impl Fn() -> Result<Tool>) -> Result<Self> {
        let (tasks, queue) = unbounded::<Task<Tool>>();
        let mut own_tool = Some(make_tool()?);
        for _ in 0..threads {
            let queue = queue.clone();
            let mut tool = make_tool()?;
            let worker = thread::Builder::new().spawn(move || {
                for task in queue {
                    task(&mut tool);
                }
            });
            if worker.is_err() {
                break;
            }
            own_tool = None;
        }
        Ok(Self { tasks, own_tool })
    }

    /// Queues a task for the next free thread. If there are no threads, it runs the task before it returns.
    pub fn run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Tool) -> T + Send + 'static,
    ) -> Pending<T> {
        let (result, pending) = bounded(1);
        let task = move |tool: &mut Tool| {
            // The caller may have dropped the `Pending`.
            let _ = result.send(work(tool));
        };
        if let Some(tool) = &mut self.own_tool {
            task(tool);
        } else {
            // If sending fails, `Pending::wait` reports it.
            let _ = self.tasks.send(Box::new(task));
        }
        Pending(pending)
    }
}
