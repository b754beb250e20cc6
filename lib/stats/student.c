#include "lib/stats/student.h"

#include <math.h>

#define HALVINGS 50

/* The chance that |t| < sqrt(freedom) * tan(angle), which is a finite series. */
static double chance_within(double angle, int freedom)
{
    int odd = freedom % 2;
    double cosine = cos(angle);
    double term = odd ? cosine : 1;
    double sum = 0;

    for (int power = odd; power <= freedom - 2; power += 2) {
        sum += term;
        term *= cosine * cosine * (power + 1) / (power + 2);
    }
    return odd ? (angle + sin(angle) * sum) / M_PI_2 : sin(angle) * sum;
}

static double find_limit(double risk, int freedom)
{
    double low = 0;
    double high = M_PI_2;

    for (int i = 0; i < HALVINGS; i++) {
        double middle = (low + high) / 2;

        if (chance_within(middle, freedom) < 1 - risk)
            low = middle;
        else
            high = middle;
    }
    return sqrt(freedom) * tan(low);
}

double student_limit(struct student *student, double freedom)
{
    int whole = (int)fmin(fmax(freedom, 1), MAX_FREEDOM);

    if (student->limits[whole] == 0)
        student->limits[whole] = find_limit(student->risk, whole);
    return student->limits[whole];
}
