/* Student's t distribution. */
#ifndef LIB_STATS_STUDENT_H
#define LIB_STATS_STUDENT_H

#define MAX_FREEDOM 200

/* Starts zeroed but for `risk`. */
struct student {
    double risk;
    double limits[MAX_FREEDOM + 1];
};

/* What |t| exceeds with the probability `risk`. `freedom` is rounded down, to 1 at least. */
double student_limit(struct student *student, double freedom);

#endif
