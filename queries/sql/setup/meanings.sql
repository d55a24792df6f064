-- One row per state of a thread: the cause that it stands for when no traced thread explains it.
--   passes_on:  the thread that ends such a wait is the reason for it.
--   on_timeout: the cause if a timer ended it.
--   names:      what to give as the resource where the evidence has none.
CREATE TABLE rules.meanings AS
FROM (VALUES
    ('running',         false, 'cpu',             NULL,    'high',   'thread'),
    ('yield',           false, 'polling',         NULL,    'medium', 'thread'),
    ('spin',            false, 'polling',         NULL,    'medium', 'thread'),
    ('runnable',        false, 'cpu_contention',  NULL,    'high',   'thread'),
    ('throttled',       false, 'cpu_throttled',   NULL,    'high',   'cgroup'),
    -- Inside a worker, the lock is held by a sibling that computes. `delays` has the feeder's case.
    ('gil',             false, 'cpu',             NULL,    'high',   'thread'),
    ('timer',           false, 'sleep',           NULL,    'high',   'thread'),
    ('file',            false, 'storage',         NULL,    'high',   NULL),
    -- io_uring also waits for sockets and timers.
    ('async_io',        false, 'storage',         NULL,    'low',    NULL),
    ('memory',          false, 'memory_pressure', NULL,    'high',   NULL),
    ('gpu_device',      false, 'driver',          NULL,    'medium', NULL),
    ('terminal',        false, 'no_demand',       NULL,    'high',   'tty'),
    ('stopped',         false, 'unknown',         NULL,    'low',    'stopped by a signal'),
    ('outbound_socket', true,  'network',         NULL,    'high',   NULL),
    -- Outside the server rule, whether a request was open is not known.
    ('inbound_socket',  true,  'no_demand',       NULL,    'low',    NULL),
    ('futex',           true,  'lock',            'sleep', 'medium', 'futex'),
    ('pipe',            true,  'lock',            NULL,    'medium', 'pipe'),
    ('unix_socket',     true,  'lock',            NULL,    'medium', 'unix socket'),
    ('file_lock',       true,  'lock',            NULL,    'high',   'file lock'),
    ('epoll',           true,  'unknown',         'sleep', 'low',    'an event loop that nothing woke'),
    ('signal',          true,  'unknown',         'sleep', 'low',    'a wait for a signal'),
    ('child',           true,  'unknown',         NULL,    'low',    'a child that was not traced'),
    ('child_poll',      true,  'sleep',           NULL,    'medium', 'thread'),
    ('kernel',          true,  'unknown',         NULL,    'low',    'a wait in the kernel'),
    ('off_duty',        true,  'unknown',         NULL,    'low',    'no thread was feeding it'),
    ('lost',            false, 'unknown',         NULL,    'low',    'kernel evidence was lost')
) AS meanings (state, passes_on, cause, on_timeout, confidence, names);

-- Busy time absorbs time on and queued for a CPU pro rata, so overlap cannot tell these apart.
CREATE MACRO rules.kind_of(cause) AS if(cause IN ('cpu_contention', 'cpu_throttled'), 'cpu', cause);

-- Time with no step came later than all that has one, and the wait on the GPU came last.
CREATE MACRO rules.step_of(relation, sync_step) AS if(relation = 'gpu_wait', 1001, coalesce(sync_step, 1000));

-- Ordered, so that `least` gives the weakest link of a chain.
CREATE TYPE rules.confidence AS ENUM ('low', 'medium', 'high');
-- The same for two that are not NULL, ten times as fast.
CREATE MACRO rules.weaker(one, other) AS if(one < other, one, other);

-- The other Xids are an application's own errors, after which the GPU is as good as before.
CREATE MACRO rules.is_fatal(xid) AS xid NOT IN (13, 31, 43, 45, 68, 109);
