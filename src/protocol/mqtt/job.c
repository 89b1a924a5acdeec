#include "protocol/mqtt/job.h"

#include "cluster/peers/poll.h"

static void on_task(struct task *task) {
    struct job *job = container_of(task, struct job, task);
    job->is_waiting = false;
    job_run(job->session);
}

static void on_timer(struct timer *timer) {
    job_resume(container_of(timer, struct job, timer)->session, NULL);
}

static void on_decided(struct task *task) {
    job_resume(container_of(task, struct job, answers.resume)->session, NULL);
}

struct job *job_new(struct mqtt_session *session, job_step *first) {
    assert(session->job == NULL);
    struct job *job = session->job = memory_alloc(sizeof *job);
    *job = (struct job){.session = session,
                        .task = {.run = on_task, .phase = PHASE_CLIENT},
                        .next = first,
                        .timer.run = on_timer,
                        .answers.resume.run = on_decided,
                        .access_client.id = session_client_id(session),
                        .ok = true,
                        .began_ms = session_loop(session)->now_ms};
    list_push_back(&session->service->jobs, &job->in_service);
    return job;
}

void job_free(struct job *job) {
    struct loop *loop = session_loop(job->session);
    job->session->job = NULL;
    list_remove(&job->in_service);
    list_remove(&job->in_waiters);
    list_remove(&job->orphan.in_server);
    task_cancel(&job->task);
    timer_stop(loop, &job->timer);
    timer_stop(loop, &job->deadline);
    topology_cancel(&job->op);
    catalog_cancel(&job->request);
    inquiry_cancel(&job->inquiry);
    peers_cancel_poll(&job->poll);
    answers_clear(&job->answers);
    pattern_free(&job->access_client.pattern);
    slice_release(&job->page);
    slice_release(&job->packet);
    slice_release(&job->wish.will);
    buffer_free(&job->wish.connack);
    buffer_free(&job->queue);
    buffer_free(&job->resume);
    buffer_free(&job->due_key);
    buffer_free(&job->reasons);
    ring_free(&job->peer_waiters);
    free(job);
}

/* A session without a connection ends in the job that it has, since others may wait on that. */
static job_step *following(struct mqtt_session *session) {
    struct job *job = session->job;
    if (job->next != NULL)
        return job->next;
    if (job->depth > 0)
        return job->returns[--job->depth];
    if (session->connection == NULL)
        return job->is_ending ? NULL : mqtt_end_session;
    return session->owes_check ? mqtt_check_subscriptions : NULL;
}

void job_run(struct mqtt_session *session) {
    struct job *job = session->job;
    for (job_step *step; !job->is_waiting && (step = following(session)) != NULL;) {
        job->next = NULL;
        step(session);
    }
    if (!job->is_waiting && job->is_ending) {
        mqtt_session_drop(session);
        return;
    }
    if (!job->is_waiting)
        job_free(job);
    mqtt_session_throttle(session);
}

void job_call(struct mqtt_session *session, job_step *first, job_step *then) {
    struct job *job = session->job;
    assert(job->depth < JOB_MOST_CALLS);
    job->returns[job->depth++] = then;
    job->next = first;
    job->ok = true;
}

void job_resume(struct mqtt_session *session, const struct error *error) {
    struct job *job = session->job;
    job->ok = error == NULL;
    if (error != NULL)
        job->error = *error;
    timer_stop(session_loop(session), &job->timer);
    task_schedule(session_loop(session), &job->task);
}

void job_sleep(struct mqtt_session *session, uint64_t delay_ms, job_step *next) {
    timer_start(session_loop(session), &session->job->timer, delay_ms);
    job_wait(session, next);
}

static void on_topology(void *context, const struct topology_result *result) {
    struct mqtt_session *session = context;
    session->job->op = NULL;
    job_resume(session, result->ok ? NULL : &result->error);
}

static struct actor actor_of(const struct mqtt_session *session) {
    return session->connection != NULL ? client_actor(&session->connection->client)
                                       : (struct actor){.reason = "its MQTT session ended"};
}

struct topology_caller job_caller(struct mqtt_session *session) {
    return (struct topology_caller){
        .broker = session_broker(session),
        .vhost = session->vhost->name,
        .unrestricted = true,
        .connection = session->connection != NULL ? session->connection->client.id : 0,
        .done = on_topology,
        .context = session,
        .actor = actor_of(session)};
}

void job_on_answer(void *context, const struct inquiry_answer *answer) {
    struct mqtt_session *session = context;
    struct job *job = session->job;
    job->inquiry = NULL;
    job->consumers = answer->consumers;
    slice_release(&job->page);
    job->page = slice_retain(answer->page);
    job_resume(session, answer->error);
}

void job_on_poll(void *context, bool is_unopposed) {
    struct mqtt_session *session = context;
    session->job->poll = NULL;
    job_resume(session, NULL);
    session->job->ok = is_unopposed;
}

static void on_committed(void *context, const struct catalog_result *result) {
    struct mqtt_session *session = context;
    session->job->request = NULL;
    job_resume(session, result->ok ? NULL : &result->error);
}

void job_commit(struct mqtt_session *session, const struct catalog_command *command,
                job_step *next) {
    struct actor actor = actor_of(session);
    struct catalog_command attributed = *command;
    attributed.actor = &actor;
    session->job->request =
        catalog_submit(session->service->server->catalog, &attributed, on_committed, session);
    job_wait(session, next);
}

struct access job_access(struct mqtt_session *session) {
    struct access access = client_access(&session->connection->client, &session->job->answers);
    access.client = &session->job->access_client;
    return access;
}

bool job_is_undecided(struct mqtt_session *session, job_step *again) {
    if (session->job->error.code == REPLY_UNDECIDED)
        job_wait(session, again);
    return session->job->is_waiting;
}
