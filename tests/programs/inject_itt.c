/* ITT's C interface. The first handles are the module's own, as the collector loads later. */
#if __has_include(<ittnotify.h>)
#include <ittnotify.h>

#define NAME __itt_string_handle_create

void exported(void)
{
}

static void keyed(__itt_domain *early, __itt_domain *late)
{
    __itt_id one = __itt_id_make(0, 1);
    __itt_id two = __itt_id_make(0, 2);

    __itt_task_begin_overlapped(early, one, __itt_null, NAME("first"));
    __itt_task_begin_overlapped(late, one, __itt_null, NAME("second"));
    __itt_region_begin(early, one, __itt_null, NAME("region"));
    __itt_region_begin(early, one, __itt_null, NAME("repeated"));
    __itt_task_end_overlapped(early, two);
    __itt_task_end_overlapped(__itt_domain_create("early"), one);
    __itt_region_end(early, one);
    __itt_task_end_overlapped(late, one);
    __itt_frame_begin_v3(late, NULL);
    __itt_frame_end_v3(late, NULL);
    __itt_event event = __itt_event_create("event, cut", 5);
    __itt_event_start(event);
    __itt_event_end(event);
}

int main(void)
{
    __itt_domain *early = __itt_domain_create("early");
    __itt_string_handle *outer = NAME("outer");
    __itt_counter queue = __itt_counter_create("queue", "early");
    double ratio = 0.25;
    short count = -3;

    __itt_task_begin(early, __itt_null, __itt_null, outer);
    __itt_domain *late = __itt_domain_create("late");
    __itt_thread_set_name("conductor");
    __itt_metadata_add(early, __itt_null, NAME("count"), __itt_metadata_s16, 1, &count);
    __itt_metadata_str_add(early, __itt_null, NAME("file"), "a.txt, cut", 5);
    __itt_task_begin_fn(late, __itt_null, __itt_null, (void *)exported);
    __itt_metadata_add(early, __itt_null, NAME("misplaced"), __itt_metadata_s16, 1, &count);
    __itt_task_begin_ex(late, NULL, 1, __itt_null, __itt_null, NAME("own clock"));
    __itt_task_end(late);
    __itt_marker(late, __itt_null, NAME("marker"), __itt_scope_task);
    __itt_task_end(late);
    __itt_task_end(early);
    __itt_task_end(early);

    keyed(early, late);
    __itt_counter_inc_delta(queue, 5);
    __itt_counter_dec_v3(early, NAME("queue"));
    __itt_counter_set_value(__itt_counter_create_typed("ratio", NULL, __itt_metadata_double),
                            &ratio);
    __itt_sync_acquired(&ratio); /* one of the calls that are left out */
    __itt_pause();
    __itt_task_begin(late, __itt_null, __itt_null, NAME("paused"));
    __itt_task_end(late);
    __itt_resume();
    return 0;
}
#endif
